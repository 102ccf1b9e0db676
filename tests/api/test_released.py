"""What each release offered, and the files that it wrote, still work. `support.released` records a new release."""

import json
from pathlib import Path

import numpy as np
import pytest

import ggufsmith
from ggufsmith.write import journal
from support import cli, needs, released
from support import released_files as files
from support.checkpoints import stored_tensors
from support.imatrices import save_legacy_imatrix

RELEASES = sorted(Path(__file__).with_name("released").glob("*.json"))


@pytest.fixture(params=RELEASES, ids=lambda path: path.stem)
def release(request):
    return json.loads(request.param.read_text())


@pytest.fixture
def stored(tmp_path):
    def store(data):
        (tmp_path / "stored").write_bytes(data)
        return tmp_path / "stored"

    return store


def assert_holds(path, tensors):
    held = ggufsmith.open_model(path).tensors
    assert list(held) == list(tensors)
    for name, values in tensors.items():
        np.testing.assert_array_equal(held[name].numpy(), values, strict=True)


def test_names_arguments_and_fields_are_kept(release):
    assert released.broken(release["python"], released.python_interface()) == []


def test_commands_and_flags_are_kept(release):
    assert released.broken(release["commands"], released.command_line()) == []


def test_json_fields_are_kept(release, tmp_path):
    assert released.broken(release["json"], released.json_fields(tmp_path)) == []


def test_the_json_fields_of_eval_are_kept(release, tmp_path):
    needs.module("transformers")
    assert released.broken(release["json with torch"], released.eval_fields(tmp_path)) == []


@pytest.mark.parametrize(
    ("changed", "said"),
    [
        (lambda path, size=1, *, quiet=False, more=None: None, []),
        (lambda path=None, size=1, quiet=False: None, []),
        (lambda path, *, size=1, quiet=False: None, ["info() lost size at position 1"]),
        (lambda path, size=2, *, quiet=False: None, ["info() lost size=1"]),
        (lambda path, size=1, *, quiet=False, more: None, ["info() now requires more"]),
    ],
)
def test_only_a_change_that_breaks_a_caller_is_reported(monkeypatch, changed, said):
    monkeypatch.setattr(ggufsmith, "__all__", ["info"])
    monkeypatch.setattr(ggufsmith, "info", lambda path, size=1, *, quiet=False: None)
    before = released.python_interface()
    monkeypatch.setattr(ggufsmith, "info", changed)
    assert released.broken(before, released.python_interface()) == said


def test_the_spelled_files_are_those_that_the_release_wrote(release):
    assert release["files"]["digests"].items() <= files.digests().items()


def test_a_padded_header_is_read_and_its_room_is_used_again(stored):
    path = stored(files.padded_gguf())
    assert ggufsmith.open_model(path).metadata.items() >= files.EDITED.items()
    assert_holds(path, files.TENSORS)
    assert not ggufsmith.edit_model(path, set=files.UNEDITED).copied
    assert path.read_bytes() == files.unedited_gguf()


def test_an_interrupted_edit_is_read_and_undone(stored):
    path = stored(files.half_edited_gguf())
    with pytest.warns(ggufsmith.GGUFSmithWarning, match="interrupted"):
        assert ggufsmith.open_model(path).metadata == files.UNEDITED
        assert_holds(path, files.TENSORS)
        ggufsmith.edit_model(path)
    assert path.read_bytes() == files.unedited_gguf()


def test_every_entry_of_an_importance_matrix_is_used(checkpoint, stored, tmp_path):
    plain, ours, theirs = (
        stored_tensors(ggufsmith.convert_model(checkpoint, tmp_path / "m.gguf", "Q3_K_S", imatrix=matrix).path)
        for matrix in (None, stored(b"".join(files.imatrix())), save_legacy_imatrix(tmp_path / "i", files.IMPORTANCE))
    )
    assert ours == theirs
    assert {name for name in ours if ours[name] != plain[name]} == files.IMPORTANCE.keys()


def test_a_rwkv_cpp_file_is_read_and_run(stored):
    path = stored(files.rwkv_cpp())
    assert_holds(path, files.rounded(files.RWKV, files.RWKV_MATRICES))
    assert np.isfinite(ggufsmith.load_rwkv(path).forward(b"text")[0]).all()


def test_a_whisper_cpp_file_is_read(stored):
    path = stored(files.whisper_cpp())
    assert_holds(path, files.rounded(files.WHISPER, files.WHISPER_MATRICES))
    assert ggufsmith.open_model(path).metadata["tokenizer.ggml.tokens"] == [" ", "a", "\udcff"]


def test_a_fingerprint_tells_this_version_from_each_release(monkeypatch):
    ours = journal.fingerprint("a job")
    for path in RELEASES:
        monkeypatch.setattr(journal, "VERSION", path.stem)
        assert journal.fingerprint("a job") != ours


def test_the_unfinished_work_of_a_release_is_refused_and_left_whole(release, checkpoint, out):
    size = ggufsmith.convert_model(checkpoint, out / "m.gguf", dry_run=True).outputs[0].size
    left = {"m.gguf.partial": b"\1" * size, "m.gguf.resume": json.dumps(release["files"]["resume record"]).encode()}
    for name, data in left.items():
        (out / name).write_bytes(data)
    assert "another version of ggufsmith" in cli.refusal("convert", checkpoint, "-o", out / "m.gguf", "--resume")
    assert {path.name: path.read_bytes() for path in out.iterdir()} == left
