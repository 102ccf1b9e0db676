import hashlib
import json
import os
import shlex
import shutil
import subprocess
from dataclasses import replace

import gguf
import pytest

import ggufsmith
from ggufsmith.publish.ladder import LADDER, point_out_needless_rungs
from ggufsmith.publish.ledger import FILENAME
from ggufsmith.quant.errors import collecting_warnings
from ggufsmith.run.scores import NO_PREDICTIONS
from support import cli, needs, server
from support.checkpoints import llama_weights, save_llama, stored_tensors

pytestmark = pytest.mark.filterwarnings("ignore::ggufsmith.GGUFSmithWarning")

PLAIN = {"no_imatrix": True, "no_measure": True, "no_verify": True}
TWO = "Q4_K_M", "Q8_0"
SHORT = {"chunks": 2, "context": 32}


@pytest.fixture
def without_torch(monkeypatch):
    monkeypatch.setattr("ggufsmith.run.request._has", lambda *_: False)


@pytest.fixture
def runnable(checkpoint):
    needs.module("torch"), needs.module("transformers")
    return checkpoint  # whose context is shorter than the default of a chunk


def manifest(folder):
    return json.loads((folder / "release.json").read_text())


def stamps(folder):
    return {path.name: path.stat().st_mtime_ns for path in folder.iterdir() if path.name != FILENAME}


def causes(release, code):
    return " ".join(str(notice) for notice in release.warnings if notice.code == code)


def assert_sums_hold(folder):
    sums = dict(line.split("  ")[::-1] for line in (folder / "SHA256SUMS").read_text().splitlines())
    assert sums == {name: hashlib.sha256((folder / name).read_bytes()).hexdigest() for name in sums}
    listed = {file["name"]: (file["sha256"], file["size"]) for file in manifest(folder)["files"]}
    assert listed == {name: (digest, (folder / name).stat().st_size) for name, digest in sums.items()}
    if shutil.which("sha256sum"):
        subprocess.run(["sha256sum", "--check", "--strict", "--quiet", "SHA256SUMS"], cwd=folder, check=True)
    return set(sums)


def test_without_torch_it_makes_the_ladder_and_says_what_it_left_out(checkpoint, out, tmp_path, without_torch):
    release = ggufsmith.release_model(checkpoint, out, calibrate="auto")
    converted = ggufsmith.convert_model(checkpoint, tmp_path / "plain", LADDER)
    assert assert_sums_hold(out) == {output.path.name for output in converted.outputs}
    assert all((out / output.path.name).read_bytes() == output.path.read_bytes() for output in converted.outputs)
    assert {"README.md", "Modelfile", "SHA256SUMS", "release.json"} == set(release.documents)
    assert all(word in causes(release, "left-out") for word in ("calibrated", "no loss is measured"))
    assert not any("kld" in file for file in manifest(out)["files"])
    assert "KL divergence" not in (out / "README.md").read_text()
    assert "--calibrate" not in manifest(out)["command"]
    assert not any(str(tmp_path) in (out / name).read_text() for name in release.documents)


def test_a_type_that_needs_importance_is_left_out_when_there_is_none(checkpoint, out, without_torch):
    release = ggufsmith.release_model(checkpoint, out, ["IQ2_XS", "Q8_0"])
    assert [artifact.type for artifact in release.artifacts] == ["Q8_0"]
    assert "IQ2_XS" in causes(release, "left-out")
    with pytest.raises(ggufsmith.UnsupportedError, match="IQ2_XS"):
        ggufsmith.release_model(checkpoint, out, "IQ2_XS")


def test_a_second_run_touches_nothing_and_reads_no_output(checkpoint, out, monkeypatch):
    first, before = ggufsmith.release_model(checkpoint, out, TWO, **PLAIN), stamps(out)
    monkeypatch.setattr("ggufsmith.publish.ledger.sha256_of", None)
    second = ggufsmith.release_model(checkpoint, out, TWO, **PLAIN)
    assert (len(first.made), second.made, second.artifacts, stamps(out)) == (2, (), first.artifacts, before)


@pytest.mark.parametrize("fate", ["deleted", "cut short", "changed", "touched"])
def test_only_a_missing_or_damaged_file_is_made_again(checkpoint, out, fate):
    path = out / ggufsmith.release_model(checkpoint, out, TWO, **PLAIN).artifacts[0].name
    whole = path.read_bytes()
    if fate == "deleted":
        path.unlink()
    else:
        path.write_bytes({"cut short": whole[:-9], "changed": whole[:-9] + b"x" * 9, "touched": whole}[fate])
        os.utime(path, ns=(1, 1))
    again = ggufsmith.release_model(checkpoint, out, TWO, **PLAIN)
    assert again.made == (() if fate == "touched" else (path.name,))
    assert path.read_bytes() == whole
    assert bool(causes(again, "damaged-file")) == (fate in ("cut short", "changed"))


@pytest.mark.parametrize("change", ["weights", "template", "search", "quantized_by"])
def test_files_are_stale_when_the_source_or_an_option_changes(checkpoint, out, change):
    first = ggufsmith.release_model(checkpoint, out, "Q4_K_M", **PLAIN)
    if change == "weights":
        save_llama(checkpoint, {name: -values for name, values in llama_weights().items()})
    elif change == "template":
        (checkpoint / "chat_template.jinja").write_text("{% for m in messages %}{{ m.content }}{% endfor %}")
    options = {"search": {"search": "best"}, "quantized_by": {"quantized_by": "me"}}.get(change, {})
    second = ggufsmith.release_model(checkpoint, out, "Q4_K_M", **PLAIN, **options)
    assert second.made == first.made
    assert second.artifacts[0].files != first.artifacts[0].files
    assert_sums_hold(out)


def test_a_further_type_joins_the_release_and_a_stale_one_is_pointed_out(checkpoint, out):
    ggufsmith.release_model(checkpoint, out, "Q8_0", **PLAIN)
    both = ggufsmith.release_model(checkpoint, out, "Q4_K_M", **PLAIN)
    assert (tuple(artifact.type for artifact in both.artifacts), len(both.made)) == (TWO, 1)
    alone = ggufsmith.release_model(checkpoint, out, "Q4_K_M", quantized_by="me", **PLAIN)
    assert assert_sums_hold(out) == {both.artifacts[0].name}
    assert both.artifacts[1].name in causes(alone, "not-in-release")


def test_an_edited_card_is_kept(checkpoint, out):
    ggufsmith.release_model(checkpoint, out, "Q8_0", **PLAIN)
    (out / "README.md").write_text("Mine.")
    assert not causes(ggufsmith.release_model(checkpoint, out, "Q8_0", **PLAIN), "output-kept")
    assert "README.md.new" in causes(ggufsmith.release_model(checkpoint, out, TWO, **PLAIN), "output-kept")
    assert (out / "README.md").read_text() == "Mine."
    assert "Q4_K_M" in (out / "README.md.new").read_text()


def test_only_a_file_over_the_limit_is_split(checkpoint, out):
    release = ggufsmith.release_model(checkpoint, out, TWO, split_max_size="800K", **PLAIN)
    assert [len(artifact.files) for artifact in release.artifacts] == [1, 2]
    assert len(assert_sums_hold(out)) == 3


def test_a_dry_run_gives_the_sizes_and_writes_nothing(checkpoint, out):
    words = "release", checkpoint, "-o", out / "new", "-t", "Q8_0", "--no-imatrix", "--no-measure", "--no-verify"
    planned = json.loads(cli.succeed(*words, "--dry-run", "--json").stdout)
    assert "to make" in cli.succeed(*words, "--dry-run").stdout
    assert not any(out.iterdir())
    made = json.loads(cli.succeed(*words, "--json").stdout)
    assert [(file["name"], file["size"]) for file in planned["files"]] == [
        (f["name"], f["size"]) for f in made["files"]
    ]
    assert "up to date" in cli.succeed(*words, "--dry-run").stdout


def test_a_gguf_gives_the_types_up_to_its_own_size(originals, out):
    release = ggufsmith.release_model(originals["Q4_K_M"], out, **PLAIN)
    assert {artifact.type for artifact in release.artifacts} == set(LADDER[:5])
    assert stored_tensors(out / release.artifacts[-1].name) == stored_tensors(originals["Q4_K_M"])
    assert "Q8_0" in causes(release, "left-out")
    assert manifest(out)["source_file"] == "Q4_K_M.gguf, in Q4_K_M"
    assert "on top of what that file had lost" in (out / "README.md").read_text()


def test_a_file_that_no_release_made_is_not_replaced(checkpoint, out):
    path = ggufsmith.convert_model(checkpoint, out, "Q8_0", quantized_by="me").path
    before = stamps(out)
    assert path.name in cli.refusal("release", checkpoint, "-o", out)
    assert stamps(out) == before


def test_a_hub_model_is_pinned_and_is_the_same_streamed_or_downloaded(checkpoint, out, tmp_path):
    words = "release", server.REPOSITORY, "-o", out, "-t", "Q8_0", "--no-imatrix", "--no-measure", "--no-verify"
    with server.serving(checkpoint) as hub:
        environment = hub.hub_environment(tmp_path / "home")
        cli.finish(cli.start(*words, "--stream", environment=environment))
        before = stamps(out)
        cli.finish(cli.start(*words, environment=environment))
        said = cli.finish(cli.start(*words, "--upload", server.REPOSITORY, environment=environment), 1)
    assert stamps(out) == before
    assert manifest(out)["command"][2] == f"{server.REPOSITORY}@{server.COMMIT}"
    assert "own repository" in said


def test_no_loss_is_given_for_files_that_compute_otherwise_than_the_source(runnable, out):
    options = {"no_imatrix": True, "no_verify": True, "override_kv": {"llama.rope.freq_base": 5.0}}
    release = ggufsmith.release_model(runnable, out, "Q8_0", **options)
    assert (release.artifacts[0].evaluation, "other settings" in causes(release, "left-out")) == (None, True)


@pytest.mark.parametrize(
    ("words", "said", "status"),
    [
        ("-o {source}", "source's own folder", 1),
        ("-o {source}/config.json", "this is a file", 1),
        ("-o {out} --max-disk 1G", "--upload", 2),
        ("-o {out} --public", "--upload", 2),
        ("-o {out} --upload a/b/c", "owner/model", 2),
        ("-o {out} --upload a/b --max-disk 1M", "limit", 1),
        ("-o {out} --effort quick", "--calibrate", 2),
        ("-o {out} --llama-cpp {source}", "no llama-server", 1),
        ("-o {out} --text absent.txt", "absent.txt", 1),
        ("-o {out} -t Q9", "unknown type", 2),
    ],
)
def test_a_refusal_comes_before_any_work(checkpoint, out, words, said, status):
    before, typed = stamps(checkpoint), [word.format(source=checkpoint, out=out) for word in words.split()]
    assert said in cli.refusal("release", checkpoint, *typed, status=status)
    assert (stamps(checkpoint), list(out.iterdir())) == (before, [])


@pytest.mark.parametrize("content", ["{", "[]", '{"format": 1, "entries": {"a": 1}}', '{"format": 2}'])
def test_a_ledger_that_cannot_be_read_is_refused_and_left(checkpoint, out, content):
    (out / FILENAME).write_text(content)
    assert "delete it" in cli.refusal("release", checkpoint, "-o", out)
    assert [path.read_text() for path in out.iterdir()] == [content]


@pytest.mark.parametrize(
    ("sizes", "losses", "needless"),
    [
        ((100, 120), (0.2, 0.1), []),
        ((100, 120), (0.1, 0.1), ["1"]),
        ((1000, 1005), (0.2, 0.1), ["0"]),
        ((1000, 1005), (0.1, 0.2), ["1"]),
        ((1000, 1005), (None, None), ["0"]),
        ((100, 120), (None, None), []),
    ],
)
def test_a_rung_that_is_no_smaller_or_no_better_is_pointed_out(sizes, losses, needless):
    def rung(number, size, loss):
        files = (ggufsmith.ReleasedFile(str(number), size, ""),)
        return ggufsmith.Artifact("model", "Q", files, evaluation=loss and replace(NO_PREDICTIONS, kld=loss))

    with collecting_warnings() as notices:
        point_out_needless_rungs(list(map(rung, range(2), sizes, losses)))
    assert [notice.subject for notice in notices] == needless


def test_the_losses_are_those_of_eval_and_the_card_s_command_makes_the_same_files(runnable, out, tmp_path, monkeypatch):
    text = tmp_path / "short.txt"
    text.write_text("The quick brown fox jumps over the lazy dog. " * 40)
    release = ggufsmith.release_model(runnable, out, TWO, text=text, no_verify=True, **SHORT)
    *models, matrix = manifest(out)["files"]
    found = ggufsmith.evaluate_models([out / file["name"] for file in models], runnable, text)
    assert [file["kld"] for file in models] == [each.kld for each in found]
    assert f"{found[0].kld:.4f}" in (out / "README.md").read_text()
    assert "loss.svg" in release.documents
    used = gguf.GGUFReader(out / models[0]["name"]).fields["quantize.imatrix.file"].contents()
    assert (matrix["kind"], matrix["name"]) == ("imatrix", used)

    monkeypatch.chdir(tmp_path)
    shutil.copy(out / matrix["name"], tmp_path)
    assert shlex.join(manifest(out)["command"][:5]) == "ggufsmith release Tiny-1M -o release"
    cli.succeed(*manifest(out)["command"][1:], "--no-verify", "--no-measure")
    assert (tmp_path / "release" / "SHA256SUMS").read_text() == (out / "SHA256SUMS").read_text()

    monkeypatch.setattr("ggufsmith.measuring.Reference.evaluate", None)
    assert (
        ggufsmith.release_model(runnable, out, TWO, text=text, no_verify=True, **SHORT).artifacts == release.artifacts
    )
    other_text = ggufsmith.release_model(runnable, out, TWO, no_measure=True, no_verify=True, **SHORT)
    assert (other_text.made, other_text.artifacts[0].evaluation) == ((), None)
    assert not (out / "loss.svg").exists()


def test_calibrated_files_are_convert_s_and_are_not_replaced_for_want_of_torch(runnable, out, tmp_path, monkeypatch):
    options = {"calibrate": "auto", "effort": "quick", **SHORT}
    (artifact,) = ggufsmith.release_model(runnable, out, "Q4_K_M", no_measure=True, no_verify=True, **options).artifacts
    expected = ggufsmith.convert_model(runnable, tmp_path / "alone.gguf", "Q4_K_M", **options).path.read_bytes()
    monkeypatch.setattr("ggufsmith.run.request._has", lambda *_: False)
    with pytest.raises(ggufsmith.UnsupportedError, match="calibrated files"):
        ggufsmith.release_model(runnable, out, "Q4_K_M", **options)
    assert (out / artifact.name).read_bytes() == expected
