"""What `convert` writes, and where."""

import os
import re
from functools import partial

import numpy as np
import pytest

import ggufsmith
from ggufsmith.formats.containers import read_model
from ggufsmith.formats.sources import FileSource
from ggufsmith.quant import codec
from ggufsmith.recipes.variant import copy_of
from ggufsmith.write import pipeline
from ggufsmith.write.plan import plan
from support import cli, llama
from support.checkpoints import llama_weights, save_llama, stored_tensors


def test_the_default_is_q4_k_m_under_a_conventional_name(checkpoint, out, monkeypatch):
    monkeypatch.chdir(out)
    assert cli.succeed("convert", checkpoint).stdout.startswith("Tiny-1M-Q4_K_M.gguf: Q4_K_M")
    assert ggufsmith.open_model(out / "Tiny-1M-Q4_K_M.gguf").metadata["general.file_type"] == 15


def test_several_types_share_one_read(checkpoint, out, tmp_path, monkeypatch, in_python):
    types, read, counts = ["q4_k_m", "Q4_K_S", "f16"], FileSource.read, []
    with monkeypatch.context() as patch:
        patch.setattr(FileSource, "read", lambda self, offset, count: counts.append(count) or read(self, offset, count))
        together = ggufsmith.convert_model(checkpoint, out / "new", types)
    assert 1 <= sum(counts) / together.source_size < 1.1
    for type, output in zip(types, together.outputs, strict=True):
        assert output.path.read_bytes() == ggufsmith.convert_model(checkpoint, tmp_path, type).path.read_bytes()


def test_one_pass_equals_two(checkpoint, out):
    direct, half = (ggufsmith.convert_model(checkpoint, out, type).path for type in ("Q3_K_L", "F16"))
    assert ggufsmith.quantize_model(half, out / "two.gguf", "Q3_K_L").path.read_bytes() == direct.read_bytes()


@pytest.mark.parametrize(("threads", "values"), [(1, 1), (3, 5000), (16, 1 << 24)])
def test_bytes_do_not_depend_on_threads_or_chunks(checkpoint, out, monkeypatch, threads, values):
    expected = ggufsmith.convert_model(checkpoint, out).path.read_bytes()
    monkeypatch.setattr(pipeline, "CHUNK_VALUES", values)
    assert ggufsmith.convert_model(checkpoint, out, threads=threads).path.read_bytes() == expected


def test_a_dry_run_tells_the_types_and_the_exact_size(checkpoint, out):
    printed = cli.succeed("convert", checkpoint, "-o", out / "new" / "m.gguf", "--dry-run").stdout
    assert not list(out.iterdir())
    path = ggufsmith.convert_model(checkpoint, out).path
    assert f"({path.stat().st_size} bytes)" in printed
    planned = {words[0]: words[3] for words in map(str.split, printed.splitlines()[1:-1])}
    assert planned == {name: type for name, (type, _) in stored_tensors(path).items()}


def test_progress_runs_to_its_total(checkpoint, out):
    calls = []
    ggufsmith.convert_model(checkpoint, out, progress=lambda *call: calls.append(call))
    assert calls == sorted(calls)
    assert calls[0][1] < calls[-1][1] == calls[-1][2]


def test_awkward_rows_fall_back_with_one_summary(tmp_path, out):
    checkpoint = save_llama(tmp_path / "odd", hidden_size=96, intermediate_size=100)
    result = cli.succeed("convert", checkpoint, "-o", out / "m.gguf")
    tensors = ggufsmith.open_model(out / "m.gguf").tensors
    assert [tensors[f"{name}.weight"].type for name in ("blk.0.ffn_up", "blk.0.ffn_down", "output")] == [
        "Q5_0",
        "F16",
        "Q8_0",
    ]
    bits = 8 * sum(t.nbytes for t in tensors.values()) / sum(t.numpy().size for t in tensors.values())
    (summary,) = result.stderr.splitlines()
    assert f"{bits:.2f} bits per weight" in summary


@pytest.mark.parametrize("name", ["model.safetensors", "config.json", "tokenizer.json"])
@pytest.mark.parametrize("link", [None, os.link, os.symlink])
def test_no_input_can_be_the_output(checkpoint, out, name, link):
    before, path = (checkpoint / name).read_bytes(), checkpoint / name
    if link:
        link(path, path := out / "m.gguf")
    assert "would overwrite an input" in cli.refusal("convert", checkpoint, "-o", path)
    assert (checkpoint / name).read_bytes() == before


def test_shards_keep_to_their_size_and_load(checkpoint, out, tmp_path):
    cli.succeed("convert", checkpoint, "-o", out / "m.gguf", "--split-max-size", "200K")
    shards, whole = sorted(out.iterdir()), ggufsmith.convert_model(checkpoint, tmp_path).path
    assert [path.name for path in shards] == [f"m-{n:05}-of-00004.gguf" for n in range(1, 5)]
    assert max(path.stat().st_size for path in shards) <= 200_000
    assert stored_tensors(*shards) == stored_tensors(whole)
    assert (llama.logits(shards[0], "hello")[1] == llama.logits(whole, "hello")[1]).all()


@pytest.mark.parametrize("size", [0, -1])
def test_a_shard_size_must_be_positive(checkpoint, model, out, size):
    with pytest.raises(ggufsmith.OptionError, match="positive"):
        ggufsmith.convert_model(checkpoint, out, split_max_size=size)
    with pytest.raises(ggufsmith.OptionError, match="positive"):
        plan(copy_of(read_model(FileSource.open(model))), out / "m.gguf", max_size=size)


@pytest.mark.parametrize("flags", [["-t", "Q9_X"], ["-t", "F16", "-t", "Q8_0"], ["--threads", 99999]])
def test_wrong_usage_has_status_2(checkpoint, out, flags):
    cli.refusal("convert", checkpoint, "-o", out / "m.gguf", *flags, status=2)
    assert not list(out.iterdir())


def test_the_writer_refuses_a_chunk_of_the_wrong_length(checkpoint, out, monkeypatch, in_python):
    monkeypatch.setattr(codec, "transcode", lambda rows, *_, **__: rows)
    with pytest.raises(ggufsmith.GGUFSmithError, match=r"came to \d+ bytes"):
        ggufsmith.convert_model(checkpoint, out)
    assert not list(out.iterdir())


def test_a_weight_error_holds_the_bare_name_of_its_tensor(tmp_path, out):
    weights = llama_weights()
    weights["model.layers.1.mlp.up_proj.weight"][7, 3] = np.nan
    with pytest.raises(ggufsmith.WeightError, match=r"^tensor 'blk\.1\.ffn_up\.weight', row 7: ") as caught:
        ggufsmith.convert_model(save_llama(tmp_path / "model", weights), out)
    assert (caught.value.tensor, caught.value.row) == ("blk.1.ffn_up.weight", 7)


@pytest.mark.parametrize("again", [["--split-max-size", "400K"], []])
def test_shards_left_by_a_run_with_another_shard_size_are_named(checkpoint, out, again):
    words = "convert", checkpoint, "-o", out / "m.gguf"
    cli.succeed("convert", checkpoint, "-o", out / "m-2.gguf", "--split-max-size", "300K")
    for _ in range(2):
        assert not cli.succeed(*words, "--split-max-size", "200K").stderr
    (warning,) = cli.succeed(*words, *again).stderr.splitlines()
    assert warning.endswith(", ".join(f"m-0000{number}-of-00004.gguf" for number in range(1, 5)))


def test_split_names_stale_shards_and_merge_does_not_name_its_input(checkpoint, out):
    whole = ggufsmith.convert_model(checkpoint, out / "m.gguf").path
    first = ggufsmith.split_model(whole, out / "m", "200K").paths[0]
    assert not cli.succeed("merge", first, whole).stderr
    assert first.name in cli.succeed("split", whole, out / "m", "--max-size", "400K").stderr


def test_an_option_that_takes_one_value_says_when_it_drops_another(checkpoint, out):
    said = cli.succeed("convert", checkpoint, "-o", out / "a.gguf", "--output", out / "b.gguf").stderr
    cause = f"it takes one value and was given 2; only the last, {out / 'b.gguf'}, is used"
    assert said == f"warning: --output: {cause}\n"
    assert "one adapter" in cli.invoke("convert", checkpoint, "--lora", "a", "--lora", "b").stderr


@pytest.mark.parametrize("limit", [100, 2000, 200_000])
def test_a_failed_write_in_an_export_names_its_file(checkpoint, out, tmp_path, limit):
    resource = pytest.importorskip("resource")
    path = ggufsmith.convert_model(checkpoint, tmp_path).path
    limited = partial(resource.setrlimit, resource.RLIMIT_FSIZE, (limit, limit))
    said = cli.finish(cli.start("export", path, "-o", out / "hf", preexec_fn=limited), 1)
    assert re.fullmatch(rf"error: {re.escape(str(out))}/hf/\w+\.(json|safetensors): File too large\n", said)
    assert not list(out.iterdir())
