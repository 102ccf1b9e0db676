"""`check` and `inspect` on several files, or on a folder."""

import json
import shutil

import pytest

import ggufsmith
from support.cli import invoke, refusal, succeed


@pytest.fixture
def folder(originals, out):
    shutil.copy(originals["F16"], out / "b.GGUF")
    (out / "a.gguf").write_bytes(originals["F16"].read_bytes()[:-100])
    ggufsmith.split_model(originals["Q4_K_M"], out / "sub" / "c", 300_000)
    for name in ("README.md", "._b.gguf", "d.gguf.partial"):
        (out / name).write_text("no model")
    return out


def names(folder):
    return [str(folder / "a.gguf"), str(folder / "b.GGUF"), str(min((folder / "sub").iterdir()))]


@pytest.mark.parametrize("words", [["check"], ["inspect"], ["inspect", "--get", "general.name"]])
def test_the_json_for_several_is_a_list_of_that_for_each(words, folder):
    result = invoke(*words, folder, "--json")
    each = [{"file": name} | json.loads(invoke(*words, name, "--json").stdout) for name in names(folder)]
    assert (result.exit_code, json.loads(result.stdout)) == (1, each)


def test_a_damaged_file_does_not_hide_the_others(folder):
    damaged, half, split = names(folder)
    verdicts = [f"{damaged}: not sound, 1 error", f"{half}: sound", f"{split}: sound", "3 models, 1 with errors"]
    assert invoke("check", folder).stdout.splitlines()[1:] == verdicts
    result = invoke("inspect", folder, "--context", 256)
    header, *rows = (line.split() for line in result.stdout.strip().splitlines())
    assert "memory" in header and [row[:3] for row in rows] == [[half, "llama", "F16"], [split, "llama", "Q4_K_M"]]
    assert result.exit_code == 1 and result.stderr.startswith(f"error: {damaged}: cut short")
    assert succeed("inspect", half, split, "--metadata").stdout.count("llama.block_count") == 2


def test_nor_does_a_missing_file_or_an_empty_folder(model, out):
    result = invoke("check", out, out / "absent.gguf", model, "--json")
    assert [entry.get("error", {}).get("code") for entry in json.loads(result.stdout)] == ["not-found"] * 2 + [None]
    assert result.exit_code == 1 and "holds no GGUF" in refusal("check", out)


def test_shards_count_once_in_any_order(folder):
    first, *others = sorted((folder / "sub").iterdir())
    assert ggufsmith.find_models([*others, first, folder / "sub"]) == [str(first)]
    assert len(json.loads(succeed("check", first, *others, "--json").stdout)) == 1
    first.unlink()
    result = invoke("check", folder / "sub")
    assert result.exit_code == 1 and result.stdout.count("one shard of") == 1


def test_wrong_usage_stops_the_whole_run(folder):
    assert "between 1 and" in refusal("inspect", folder, "--context", 0, status=2)
    assert invoke("inspect", folder, "--html", folder / "a.html").exit_code == 2 and not (folder / "a.html").exists()
