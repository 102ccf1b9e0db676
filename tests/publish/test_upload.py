import hashlib
import json
import signal
import threading
from collections import Counter
from contextlib import suppress
from itertools import chain

import pytest

import ggufsmith
from ggufsmith.publish.ladder import LADDER
from support import cli, needs, upload_hub
from support.upload_hub import REPOSITORY

PLAIN = "--no-imatrix", "--no-measure"


@pytest.fixture
def hub():
    with upload_hub.running() as running:
        yield running


@pytest.fixture
def start(hub, checkpoint, out, tmp_path):
    def start(*words, source=checkpoint):
        verifying = () if "--llama-cpp" in words else ("--no-verify",)
        command = "release", source, "-o", out, *PLAIN, *verifying, *words
        return cli.start(*command, environment=hub.environment(tmp_path / "home"))

    return start


def held(folder):
    total = 0
    for path in folder.rglob("*"):
        with suppress(FileNotFoundError):
            total += path.stat().st_size
    return total


def test_nothing_is_sent_unasked_and_a_new_repository_is_private(hub, start, out):
    cli.finish(start("-t", "Q8_0"))
    assert not hub.requests
    cli.finish(start("-t", "Q8_0", "--upload", REPOSITORY))
    assert hub.private is True
    assert hub.files == {path.name: path.read_bytes() for path in out.glob("[!.]*")}
    assert REPOSITORY.encode() in hub.files["README.md"]
    commits = list(hub.commits)
    cli.finish(start("-t", "Q8_0", "--upload", REPOSITORY))
    assert hub.commits == commits


def test_a_public_repository_needs_the_flag(hub, start, out):
    hub.private = False
    assert "--public" in cli.finish(start("-t", "Q8_0", "--upload", REPOSITORY), 1)
    assert (hub.files, list(out.iterdir())) == ({}, [])
    hub.private = None
    cli.finish(start("-t", "Q8_0", "--upload", REPOSITORY, "--public"))
    assert hub.private is False


def test_a_login_that_may_not_write_is_found_before_any_work(hub, start, out):
    hub.fault = lambda _: 401
    assert "hf auth login" in cli.finish(start("--upload", REPOSITORY), 1)
    assert not any(out.iterdir())


def test_a_file_that_the_hub_does_not_confirm_is_not_deleted(hub, start, checkpoint, out, tmp_path):
    name = ggufsmith.convert_model(checkpoint, tmp_path / "plain/", ["Q8_0", "F16"], dry_run=True).path.name
    hub.ignored.add(name)
    assert name in cli.finish(start("-t", "Q8_0", "--upload", REPOSITORY, "--max-disk", "2M"), 1)
    assert (out / name).exists()


def test_waves_survive_dropped_connections_and_a_kill(hub, start, checkpoint, out, tmp_path):
    outputs = ggufsmith.convert_model(checkpoint, tmp_path / "plain", LADDER).outputs
    expected, limit = {output.path.name: output.path.read_bytes() for output in outputs}, 2_000_000
    assert sum(map(len, expected.values())) > 2 * limit
    faults = {("blob", 2): "drop", ("commit", 2): "mute", ("tree", 9): "drop", ("commit", 6): 503}
    peak, done = [0], threading.Event()

    def fault(kind):
        peak.append(held(out))
        if (kind, hub.requests[kind]) == ("blob", 5):
            first.kill()
            return "drop"
        return faults.pop((kind, hub.requests[kind]), None)

    def watch():
        while not done.wait(0.002):
            peak.append(held(out))

    hub.fault, words = fault, ("--upload", REPOSITORY, "--max-disk", limit)
    threading.Thread(target=watch, daemon=True).start()
    try:
        cli.finish(first := start(*words), -signal.SIGKILL)
        assert 0 < len(hub.files) < len(expected)
        cli.finish(start(*words))
    finally:
        done.set()
    assert not faults
    assert {name: hub.files[name] for name in expected} == expected
    assert set(Counter(chain(*hub.commits)).values()) == {1}
    assert limit / 2 < max(peak) <= limit
    assert not list(out.glob("[!.]*.gguf*"))
    listed = {file["name"]: file["sha256"] for file in json.loads(hub.files["release.json"])["files"]}
    assert listed == {name: hashlib.sha256(content).hexdigest() for name, content in expected.items()}

    third = start(*words, "--json")
    assert json.loads(third.communicate()[0])["made"] == []


def test_a_file_that_fails_verification_is_neither_offered_nor_uploaded(hub, start, saved, out):
    programs = needs.llama_cpp("bin/llama-server").parent
    needs.module("torch"), needs.module("transformers")
    wrong = "--override-kv", "llama.attention.layer_norm_rms_epsilon=float:0.5"
    words = "-t", "Q8_0", "--llama-cpp", programs, "--upload", REPOSITORY, "--max-disk", "1G"
    assert "`outputs` check" in cli.finish(start(*words, *wrong, source=saved("llama")), 1)
    assert (hub.files, len(list(out.glob("*.gguf"))), (out / "SHA256SUMS").read_text()) == ({}, 1, "")

    cli.finish(start(*words, source=saved("llama")))
    (file,) = json.loads(hub.files["release.json"])["files"]
    assert (file["checks"]["outputs"], file["name"] in hub.files) == ("pass", True)


def test_waves_replace_stale_files_within_the_limit_and_a_later_run_adds_to_them(hub, start, out):
    cli.finish(start())
    hub.private, hub.files["README.md"], peak = True, b"Mine.", []
    hub.fault = lambda kind: peak.append(held(out)) if kind == "blob" else None
    same = "--upload", REPOSITORY, "--split-max-size", "800K"
    assert "its history" in cli.finish(start(*same, "--max-disk", "1600000"))
    assert max(peak) <= 1_600_000
    assert "its history" not in cli.finish(start(*same, "-t", "Q4_0"))
    assert {file["type"] for file in json.loads(hub.files["release.json"])["files"]} == {*LADDER, "Q4_0"}
