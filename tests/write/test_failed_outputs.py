"""With several outputs, those that can be finished are kept when another fails."""

import errno
import json

import numpy as np
import pytest

import ggufsmith
from ggufsmith.formats.output import PendingFile
from support import cli
from support.checkpoints import llama_weights, save_llama

OLDER = b"an older output"


@pytest.fixture
def too_large_for_f16(tmp_path):
    weights = {name: values.astype(np.float32) for name, values in llama_weights().items()}
    weights["model.layers.1.mlp.gate_proj.weight"][7, 3] = 1e6
    return save_llama(tmp_path / "Tiny-1M", weights)


def contents(folder):
    return {path.name: path.read_bytes() for path in folder.iterdir()}


def alone(checkpoint, type, **options):
    (folder := checkpoint.with_name("alone")).mkdir()
    ggufsmith.convert_model(checkpoint, folder, type, **options)
    return contents(folder)


@pytest.mark.parametrize("types", [["F32", "F16"], ["F16", "F32"]])
@pytest.mark.parametrize("options", [{}, {"split_max_size": "1M", "resume": True}])
def test_a_finished_output_is_kept_when_another_fails(too_large_for_f16, out, types, options):
    (out / "Tiny-1M-F16.gguf").write_bytes(OLDER)
    with pytest.raises(ggufsmith.WeightError, match=r"blk\.1\.ffn_gate") as caught:
        ggufsmith.convert_model(too_large_for_f16, out, types, **options)
    assert contents(out) == alone(too_large_for_f16, "F32", **options) | {"Tiny-1M-F16.gguf": OLDER}
    (note,) = caught.value.__notes__
    assert note.startswith(str(out / "Tiny-1M-F32"))


def test_the_command_fails_and_names_what_it_kept(too_large_for_f16, out):
    words = "convert", too_large_for_f16, "-o", out, "-t", "F32", "-t", "F16"
    kept = out / "Tiny-1M-F32.gguf"
    result = cli.invoke(*words)
    assert result.exit_code == 1
    assert f"{kept}: it is finished and kept, though Tiny-1M-F16.gguf failed" in result.stderr
    printed = json.loads(cli.invoke(*words, "--json").stdout)
    assert printed["error"]["code"] == "bad-weight"
    assert [(warning["code"], warning["subject"]) for warning in printed["warnings"]] == [("output-kept", str(kept))]


def test_nothing_is_left_when_every_output_fails(too_large_for_f16, out):
    with pytest.raises(ggufsmith.WeightError):
        ggufsmith.convert_model(too_large_for_f16, out, ["Q4_0", "Q8_0"], tensor_types={"gate": "F16"}, resume=True)
    assert not contents(out)


@pytest.mark.parametrize("share", [0.3, 0.95], ids=["before the bad weight", "after it"])
def test_a_resumed_run_meets_the_failure_too(too_large_for_f16, out, share):
    def stop(stage, done, total):
        if done > share * total:
            raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt), pytest.warns(ggufsmith.GGUFSmithWarning, match="resume=True"):
        ggufsmith.convert_model(too_large_for_f16, out, ["F32", "F16"], resume=True, progress=stop)
    with pytest.raises(ggufsmith.WeightError):
        ggufsmith.convert_model(too_large_for_f16, out, ["F32", "F16"], resume=True)
    assert contents(out) == alone(too_large_for_f16, "F32")


def test_an_output_that_cannot_be_renamed_is_left_for_resume(checkpoint, out, monkeypatch):
    publish, types = PendingFile.publish, ["Q4_0", "Q8_0"]

    def refuse_the_first(pending):
        if "Q4_0" in pending.path.name:
            raise PermissionError(errno.EACCES, "Permission denied")
        publish(pending)

    with monkeypatch.context() as patch, pytest.raises(PermissionError), pytest.warns(match="resume=True"):
        patch.setattr(PendingFile, "publish", refuse_the_first)
        ggufsmith.convert_model(checkpoint, out, types, resume=True)
    assert [path.name for path in out.glob("*.gguf")] == ["Tiny-1M-Q8_0.gguf"]
    ggufsmith.convert_model(checkpoint, out, types, resume=True, progress=lambda *_: pytest.fail("no work was left"))
    assert contents(out) == alone(checkpoint, types)
