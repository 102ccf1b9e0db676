"""Kills, full disks and second runs: an older output survives them, and `--resume` loses no finished work."""

import errno
import os
import random
import signal
import subprocess
import sys
import time
from pathlib import Path

import pytest

import ggufsmith
from ggufsmith.formats import output
from ggufsmith.write import chunks, unfinished
from support import cli
from support.tokenizers import update_json

OLDER = b"an older output"
SLOWLY = {"GGUFSMITH_ISA": "baseline"}


def stop_halfway(stage, done, total):
    if 2 * done > total:
        raise KeyboardInterrupt


def interrupt(checkpoint, path, **options):
    with pytest.raises(KeyboardInterrupt), pytest.warns(ggufsmith.GGUFSmithWarning, match="resume=True"):
        ggufsmith.convert_model(checkpoint, path, resume=True, progress=stop_halfway, **options)


def wait_for_work(journal, process):
    """Until the process has recorded more than was recorded before."""
    before = journal.exists() and journal.read_bytes()
    while process.poll() is None and not (journal.exists() and journal.read_bytes() != before):
        time.sleep(0.002)


def test_kills_at_random_points_then_resume(large, out):
    checkpoint, expected = large
    path = out / "m.gguf"
    path.write_bytes(OLDER)
    words = "convert", checkpoint, "-o", path, "--search", "reference", "--threads", 1
    rng, killed = random.Random(0), 0
    for attempt in range(4):
        process = cli.start(*words, *["--resume"] * (attempt > 0), environment=SLOWLY)
        wait_for_work(out / "m.gguf.resume", process)
        time.sleep(rng.uniform(0, 0.1))
        process.kill()
        process.communicate()
        killed += (out / "m.gguf.partial").exists()
        assert path.read_bytes() in (OLDER, expected)
    assert killed
    cli.finish(cli.start(*words, "--resume"))
    assert path.read_bytes() == expected
    assert list(out.iterdir()) == [path]


@pytest.mark.skipif(os.name != "posix", reason="needs POSIX signals")
def test_termination_leaves_nothing(large, out):
    words = "convert", large[0], "-o", out / "m.gguf", "--search", "reference", "--threads", 1
    process = cli.start(*words, environment=SLOWLY)
    wait_for_work(out / "m.gguf.resume", process)
    process.terminate()
    cli.finish(process, 128 + signal.SIGTERM)
    assert not list(out.iterdir())


@pytest.mark.parametrize("resume", [False, True])
def test_the_disk_fills(checkpoint, out, tmp_path, monkeypatch, in_python, resume):
    path = out / "m.gguf"
    path.write_bytes(OLDER)

    def write_until_full(path, offset, data):
        if offset > 300_000:
            raise OSError(errno.ENOSPC, "No space left on device", str(path))
        output.write_at(path, offset, data)

    words = "convert", checkpoint, "-o", path, *["--resume"] * resume
    with monkeypatch.context() as patch:
        patch.setattr(chunks, "write_at", write_until_full)
        assert "No space left" in cli.refusal(*words)
    assert path.read_bytes() == OLDER
    assert len(list(out.iterdir())) == (3 if resume else 1)
    cli.succeed(*words)
    assert path.read_bytes() == ggufsmith.convert_model(checkpoint, tmp_path).path.read_bytes()


def test_free_space_is_checked_first(checkpoint, out, monkeypatch):
    usage = output.shutil.disk_usage(out)._replace(free=1000)
    monkeypatch.setattr(output.shutil, "disk_usage", lambda _: usage)
    assert "only 1,000 are free" in cli.refusal("convert", checkpoint, "-o", out)
    assert not list(out.iterdir())


def test_a_write_that_the_disk_loses_fails_the_run(checkpoint, out, monkeypatch):
    def fail_once(descriptor):
        monkeypatch.undo()
        raise OSError(errno.EIO, "Input/output error")

    monkeypatch.setattr(os, "fsync", fail_once)
    assert "Input/output error" in cli.refusal("convert", checkpoint, "-o", out)
    assert not list(out.iterdir())


@pytest.mark.parametrize("options", [{}, {"type": ["Q4_0", "Q8_0"], "split_max_size": 300_000}])
def test_resume_skips_finished_work(checkpoint, out, tmp_path, monkeypatch, options):
    interrupt(checkpoint, out, **options)
    assert not list(out.glob("*.gguf"))
    monkeypatch.chdir(checkpoint)
    shares = []
    ggufsmith.convert_model(
        ".", out, resume=True, threads=3, progress=lambda _, n, of: shares.append(n / of), **options
    )
    assert shares[0] > 0.5
    (plain := tmp_path / "plain").mkdir()
    ggufsmith.convert_model(checkpoint, plain, **options)
    assert {p.name: p.read_bytes() for p in out.iterdir()} == {p.name: p.read_bytes() for p in plain.iterdir()}


@pytest.mark.parametrize("types", [["Q4_K_M"], ["Q4_0", "Q8_0"]])
@pytest.mark.parametrize("by_command", [False, True])
def test_quantize_resumes_to_the_same_bytes(originals, out, tmp_path, monkeypatch, in_python, types, by_command):
    source, written = originals["F16"], []
    with pytest.raises(KeyboardInterrupt), pytest.warns(ggufsmith.GGUFSmithWarning, match="resume=True"):
        ggufsmith.quantize_model(source, out, types, resume=True, progress=stop_halfway)
    assert not list(out.glob("*.gguf"))

    def count(path, offset, data):
        written.append(data.nbytes)
        output.write_at(path, offset, data)

    with monkeypatch.context() as patch:
        patch.setattr(chunks, "write_at", count)
        if by_command:
            cli.succeed("quantize", source, out, *(word for type in types for word in ("-t", type)), "--resume")
        else:
            ggufsmith.quantize_model(source, out, types, resume=True)
    plain = ggufsmith.quantize_model(source, tmp_path, types).outputs
    assert {p.name: p.read_bytes() for p in out.iterdir()} == {o.path.name: o.path.read_bytes() for o in plain}
    assert 0 < sum(written) < sum(o.size for o in plain) / 2


@pytest.mark.parametrize("change", ["weights", "config", "search", "type"])
def test_resume_refuses_another_job(checkpoint, out, change):
    interrupt(checkpoint, out / "m.gguf")
    left = {path: path.read_bytes() for path in out.iterdir()}
    if change == "weights":
        os.utime(checkpoint / "model.safetensors", (0, 0))
    if change == "config":
        update_json(checkpoint / "config.json", rope_theta=5.0)
    flags = {"search": ["--search", "best"], "type": ["-t", "Q4_K_S"]}.get(change, [])
    assert "leave out --resume" in cli.refusal("convert", checkpoint, "-o", out / "m.gguf", "--resume", *flags)
    assert {path: path.read_bytes() for path in out.iterdir()} == left
    cli.succeed("convert", checkpoint, "-o", out / "m.gguf", *flags)
    assert [path.name for path in out.iterdir()] == ["m.gguf"]


@pytest.mark.filterwarnings("ignore:.*starts again")
@pytest.mark.parametrize("damaged", ["m.gguf.partial", "m.gguf.resume"])
def test_resume_starts_again_from_damaged_leftovers(checkpoint, out, tmp_path, damaged):
    interrupt(checkpoint, out / "m.gguf")
    os.truncate(out / damaged, 20)
    resumed = ggufsmith.convert_model(checkpoint, out / "m.gguf", resume=True).path
    assert resumed.read_bytes() == ggufsmith.convert_model(checkpoint, tmp_path).path.read_bytes()


@pytest.mark.filterwarnings("ignore:.*the finished work is kept")
def test_a_stop_between_renames_offers_no_mixed_model(checkpoint, out, monkeypatch):
    options = {"output": out / "m.gguf", "split_max_size": 300_000, "resume": True}
    paths = ggufsmith.convert_model(checkpoint, **options).outputs[0].paths
    expected, replace = [path.read_bytes() for path in paths], Path.replace

    def stop_at_the_first_shard(self, target):
        if target == paths[0]:
            raise KeyboardInterrupt
        return replace(self, target)

    with monkeypatch.context() as patch:
        patch.setattr(Path, "replace", stop_at_the_first_shard)
        with pytest.raises(KeyboardInterrupt):
            ggufsmith.convert_model(checkpoint, **options)
    assert not paths[0].exists()
    ggufsmith.convert_model(checkpoint, **options, progress=lambda *_: pytest.fail("no work was left"))
    assert [path.read_bytes() for path in sorted(out.iterdir())] == expected


def test_resume_notices_that_another_run_restarted_one_of_its_files(checkpoint, out, tmp_path, monkeypatch):
    interrupt(checkpoint, out, type=["Q4_0", "Q8_0"])
    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        # As a kill would, this leaves the restarted file, at its full size and with no tensors.
        patch.setattr(output.PendingFile, "discard", output.PendingFile.close)
        patch.setattr(chunks, "write_natively", lambda *_: stop_halfway("", 1, 1))
        ggufsmith.convert_model(checkpoint, out, "Q8_0")
    with pytest.warns(ggufsmith.GGUFSmithWarning, match="starts again"):
        resumed = ggufsmith.convert_model(checkpoint, out, ["Q4_0", "Q8_0"], resume=True).outputs[1].paths[0]
    assert resumed.read_bytes() == ggufsmith.convert_model(checkpoint, tmp_path, "Q8_0").path.read_bytes()


@pytest.mark.filterwarnings("ignore:.*the finished work is kept")
def test_resume_does_not_take_an_older_file_for_its_own(checkpoint, out, monkeypatch):
    path = out / "m.gguf"
    expected = ggufsmith.convert_model(checkpoint, path).path.read_bytes()
    path.write_bytes(bytes(len(expected)))
    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(output.PendingFile, "publish", lambda _: stop_halfway("", 1, 1))
        ggufsmith.convert_model(checkpoint, path, resume=True)
    (out / "m.gguf.partial").unlink()
    with pytest.warns(ggufsmith.GGUFSmithWarning, match="starts again"):
        assert ggufsmith.convert_model(checkpoint, path, resume=True).path.read_bytes() == expected


def test_an_error_or_an_edit_spares_the_work_of_an_earlier_run(checkpoint, out, monkeypatch):
    path = out / "m.gguf"
    expected = ggufsmith.convert_model(checkpoint, path).path.read_bytes()
    interrupt(checkpoint, path)
    ggufsmith.edit_model(path, set={"general.name": "x"})
    with monkeypatch.context() as patch, pytest.raises(TypeError), pytest.warns(match="is kept"):
        patch.setattr(chunks, "write_natively", None)
        ggufsmith.convert_model(checkpoint, path, resume=True)
    shares = []
    ggufsmith.convert_model(checkpoint, path, resume=True, progress=lambda _, n, of: shares.append(n / of))
    assert shares[0] > 0.5
    assert path.read_bytes() == expected


def test_two_runs_cannot_share_an_output(checkpoint, out, tmp_path):
    def second_run(stage, done, total):
        if done == total:
            assert "another run" in cli.refusal("convert", checkpoint, "-o", out / "m.gguf", "-t", "Q8_0")

    first = ggufsmith.convert_model(checkpoint, out / "m.gguf", progress=second_run).path
    assert first.read_bytes() == ggufsmith.convert_model(checkpoint, tmp_path).path.read_bytes()


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("job", ["split", "merge", "export", "edit"])
def test_a_job_that_cannot_resume_leaves_nothing_and_does_not_advise_it(checkpoint, out, tmp_path, monkeypatch, job):
    monkeypatch.setattr(unfinished, "WORTH_KEEPING_SECONDS", 0)
    path = ggufsmith.convert_model(checkpoint, tmp_path, "F16", split_max_size="1M").path
    with pytest.raises(KeyboardInterrupt):
        getattr(ggufsmith, f"{job}_model")(path, out / "new", *["1M"] * (job == "split"), progress=stop_halfway)
    assert not list(out.iterdir())


@pytest.mark.parametrize("module", ["click", "numpy", "datetime", "tokenizers"])
def test_ctrl_c_during_start_up_prints_no_traceback(checkpoint, out, module):
    trap = f"lambda event, args: event == 'import' and args[0] == {module!r} and signal.raise_signal(signal.SIGINT)"
    program = f"import signal, sys; signal.signal(2, signal.default_int_handler); sys.addaudithook({trap}); "
    command = [sys.executable, "-c", program + cli.PROGRAM[-1], "convert", checkpoint, "-o", out]
    done = subprocess.run(command, capture_output=True, text=True)
    assert (done.returncode, done.stderr.strip()) == (1, "Aborted!")
