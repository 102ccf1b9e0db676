"""`convert --calibrate --resume`."""

import shutil
import subprocess
import sys
from functools import partial
from types import SimpleNamespace

import pytest

import ggufsmith
from support import needs

pytestmark = pytest.mark.filterwarnings("ignore::ggufsmith.GGUFSmithWarning")

SHORT = {"chunks": 4, "context": 32}
# It ends as a killed process does, in the second layer, some of whose blocks are written by then.
KILLED = """
import os, sys, ggufsmith
from ggufsmith.calibrate.scratch import Scratch

write = Scratch.write
Scratch.write = lambda self, name, *rest: os._exit(9) if "1.ffn_down" in name else write(self, name, *rest)
ggufsmith.convert_model(sys.argv[1], sys.argv[2], calibrate=sys.argv[3], chunks=4, context=32)
"""


@pytest.fixture
def convert(saved, text):
    needs.module("transformers")
    return partial(ggufsmith.convert_model, saved("mixtral"), calibrate=text, **SHORT)


def interrupt(convert, output, at=("Calibrating", 2), **options):
    def progress(stage, done, total):
        if stage == at[0] and done >= at[1]:
            raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        convert(output, progress=progress, **{"resume": True} | options)


def resumed(convert, output, **options):
    """The result, and the steps that were done for it."""
    steps = []

    def progress(stage, done, total):
        if stage in ("Surveying", "Calibrating") and done < total:
            steps.append((stage, done))

    return convert(output, resume=True, progress=progress, **options), steps


def test_a_killed_run_does_one_layer_again_and_gives_the_same_file(convert, saved, text, out, tmp_path):
    assert subprocess.run([sys.executable, "-c", KILLED, saved("mixtral"), out, text]).returncode == 9
    result, steps = resumed(convert, out)
    assert steps == [("Calibrating", 2)]
    assert result.path.read_bytes() == convert(tmp_path / "whole.gguf").path.read_bytes()
    assert list(out.iterdir()) == [result.path]


def test_a_run_that_is_interrupted_at_every_stage_gives_the_same_files(convert, out, tmp_path):
    convert = partial(convert, type="Q4_0", target_bpw=4)
    for at in (("Surveying", 2), ("Surveying", 5), ("Trying types", 1), ("Calibrating", 1), ("Writing", 1)):
        with pytest.warns(ggufsmith.GGUFSmithWarning, match="`resume=True` goes on"):
            interrupt(convert, out, at)
    (result, steps), whole = resumed(convert, out), convert(tmp_path / "whole")
    assert not steps
    assert [each.path.read_bytes() for each in result.outputs] == [each.path.read_bytes() for each in whole.outputs]


def test_the_work_of_another_job_is_refused_and_left_alone(convert, saved, unseen, out, tmp_path):
    path, other = out / "m.gguf", shutil.copytree(saved("mixtral"), tmp_path / "other")
    interrupt(convert, path)
    changes = {"types": {"type": "Q4_0"}, "text": {"calibrate": unseen}, "options": {"effort": "quick"}}
    for subject, change in (changes | {"size targets": {"target_bpw": 4}}).items():
        with pytest.raises(ggufsmith.GGUFSmithError, match=f"differs in its {subject}"):
            convert(path, resume=True, **change)
    with pytest.raises(ggufsmith.GGUFSmithError, match="differs in its model"):
        ggufsmith.convert_model(other, path, resume=True, **convert.keywords)
    assert resumed(convert, path)[1] == [("Calibrating", 2)]


def test_work_from_a_cpu_with_other_arithmetic_is_refused_for_that_reason(convert, out, monkeypatch):
    interrupt(convert, out / "m.gguf")
    with monkeypatch.context() as patch:
        patch.setattr("ggufsmith.calibrate.calibrator.compute_dtype", lambda _: needs.module("torch").float64)
        with pytest.raises(ggufsmith.GGUFSmithError, match="multiplies in bfloat16"):
            convert(out / "m.gguf", resume=True)
    assert resumed(convert, out / "m.gguf")[1] == [("Calibrating", 2)]


def test_with_a_file_missing_the_work_starts_again(convert, out):
    interrupt(convert, out / "m.gguf")
    (out / "m.gguf.calibration.partial/kept/blocks-0").unlink()
    result, steps = resumed(convert, out / "m.gguf")
    assert steps[0] == ("Surveying", 0)
    assert "cannot-resume" in [notice.code for notice in result.warnings]


@pytest.mark.parametrize("lack", ["disk", "room for the output", "memory"])
def test_the_work_outlasts_a_lack_of(lack, convert, out, tmp_path, monkeypatch):
    resource = pytest.importorskip("resource")
    limits = resource.getrlimit(resource.RLIMIT_FSIZE)

    def progress(stage, done, total):
        if (stage, done) != ("Calibrating", total if lack == "room for the output" else 2):
            return
        if lack == "disk":
            resource.setrlimit(resource.RLIMIT_FSIZE, (10_000, limits[1]))
        elif lack == "memory":
            needs.module("torch").empty(1 << 50)
        else:
            monkeypatch.setattr(shutil, "disk_usage", lambda _: SimpleNamespace(free=1000))

    try:
        with pytest.raises({"disk": OSError, "memory": RuntimeError}.get(lack, ggufsmith.GGUFSmithError)):
            convert(out, resume=True, progress=progress)
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)
        monkeypatch.undo()
    result, steps = resumed(convert, out)
    assert steps in ([], [("Calibrating", 2)])
    assert result.path.read_bytes() == convert(tmp_path / "whole.gguf").path.read_bytes()


def test_a_refused_command_leaves_earlier_work_alone(convert, out):
    interrupt(convert, out / "m.gguf")
    with pytest.raises(ggufsmith.GGUFSmithError, match="smallest"):
        convert(out / "m.gguf", target_size=1000)
    assert resumed(convert, out / "m.gguf")[1] == [("Calibrating", 2)]


def test_the_default_type_may_be_named_or_not(convert, out):
    interrupt(convert, out, type="Q4_K_M")
    assert resumed(convert, out)[1] == [("Calibrating", 2)]


def test_the_folder_may_be_a_link_to_another_disk(convert, out, tmp_path):
    (elsewhere := tmp_path / "elsewhere").mkdir()
    (elsewhere / "notes.txt").touch()
    (out / "m.gguf.calibration.partial").symlink_to(elsewhere)
    assert convert(out / "m.gguf").path.exists()
    assert [path.name for path in elsewhere.iterdir()] == ["notes.txt"]


def test_a_short_run_without_resume_leaves_nothing(convert, out):
    interrupt(convert, out, resume=False)
    assert not list(out.iterdir())


def test_a_second_run_for_the_same_output_is_refused(convert, out):
    def progress(stage, done, total):
        if (stage, done) == ("Surveying", 2):
            with pytest.raises(ggufsmith.GGUFSmithError, match="another run"):
                convert(out)
            refused.append(stage)

    refused = []
    assert convert(out, progress=progress).path.exists()
    assert refused
