import os
import pickle
from types import SimpleNamespace

import numpy as np
import pytest
from huggingface_hub import constants

from ggufsmith import FormatError, GGUFSmithWarning, TransferError, UnsupportedError
from ggufsmith.formats import remote
from ggufsmith.formats.hub_names import HubName
from ggufsmith.formats.locations import open_file
from support.server import REPOSITORY, serving

DATA = np.random.default_rng(0).bytes(1 << 20)


@pytest.fixture
def server(tmp_path, monkeypatch):
    monkeypatch.setattr(remote, "FIRST_WAIT_SECONDS", 0)
    (tmp_path / "a b.bin").write_bytes(DATA)
    with serving(tmp_path) as running:
        yield running


@pytest.fixture
def source(server):
    return open_file(f"{server.url}/a%20b.bin")


@pytest.mark.parametrize("ignore_ranges", [False, True])
def test_any_range_is_read(server, ignore_ranges):
    server.ignore_ranges = ignore_ranges
    source = open_file(f"{server.url}/a%20b.bin")
    assert (source.size, source.filename) == (len(DATA), "a b.bin")
    for start, stop in np.sort(np.random.default_rng(1).integers(0, len(DATA) + 1, (20, 2))).tolist():
        assert source.read(start, stop - start).tobytes() == DATA[start:stop]


@pytest.mark.parametrize("faults", [[429], [500, 502, 503], ["drop"] * 8, ["hang up", 504, "drop"], ["stall"]])
def test_passing_faults_are_retried(server, source, faults, monkeypatch):
    monkeypatch.setattr(constants, "HF_HUB_DOWNLOAD_TIMEOUT", 0.5)
    server.faults.extend(faults)
    assert source.read(300_000, 500_000).tobytes() == DATA[300_000:800_000]
    assert not server.faults


@pytest.mark.parametrize(("fault", "cause"), [(503, "503"), ("hang up", "keeps dropping"), (401, "hf auth login")])
def test_lasting_faults_are_reported(server, source, fault, cause):
    server.lasting_fault = fault
    with pytest.raises(TransferError, match=cause):
        source.read(300_000, 10)


def test_a_file_that_changes_is_noticed(source, tmp_path):
    os.utime(tmp_path / "a b.bin", (0, 0))
    with pytest.raises(FormatError, match="changed"):
        source.read(300_000, 10)


def test_deep_reads_need_ranges(server, source, monkeypatch):
    server.ignore_ranges = True
    monkeypatch.setattr(remote, "MAX_SKIPPED_BYTES", 1000)
    with pytest.raises(UnsupportedError, match="ignores range requests"):
        source.read(300_000, 10)


def test_a_signed_link_is_resolved_without_a_range_and_used_until_it_expires(server):
    source = open_file(f"{server.url}/{REPOSITORY}/resolve/main/a%20b.bin")
    for start, signature in enumerate((0, 0, 0, 1, 1), 900_000):
        server.signature = signature
        assert source.read(start, 10).tobytes() == DATA[start : start + 10]
    assert ["Range" in headers for _, path, headers in server.requests if "/resolve/" in path] == [False, False]


@pytest.mark.parametrize("folder", ["", f"{REPOSITORY}/resolve/main/"])
def test_a_server_that_refuses_head_is_still_read(server, folder):
    server.refuse_head = True
    assert open_file(f"{server.url}/{folder}a%20b.bin").read(900_000, 10).tobytes() == DATA[900_000:900_010]


@pytest.mark.parametrize(
    ("headers", "seconds"),
    [({"RateLimit": '"resolvers";r=0;t=55'}, 56), ({"Retry-After": 7}, 8), ({"Retry-After": "9" * 400}, 600)],
)
def test_the_wait_that_a_rate_limit_asks_for_is_kept(server, source, monkeypatch, headers, seconds):
    waits = []
    monkeypatch.setattr(remote, "time", SimpleNamespace(sleep=waits.append))
    server.faults.append(429)
    server.fault_headers = headers
    with pytest.warns(GGUFSmithWarning, match=f"waiting {seconds} s"):
        assert source.read(300_000, 10).tobytes() == DATA[300_000:300_010]
    assert waits == [seconds]


def test_a_server_that_falls_silent_is_reported(server, monkeypatch):
    monkeypatch.setattr(constants, "HF_HUB_DOWNLOAD_TIMEOUT", 0.02)
    server.latency = 1
    with pytest.raises(TransferError, match=r"(?i)timed out") as caught:
        open_file(f"{server.url}/a%20b.bin?secret")
    assert "secret" not in str(caught.value)


def test_a_malformed_address_is_refused(server):
    with pytest.raises(TransferError):
        open_file(f"{server.url}port/a.gguf")


def test_the_login_does_not_follow_a_link_to_another_host(server, tmp_path, monkeypatch):
    monkeypatch.setenv("HF_TOKEN", "hf_secret")
    monkeypatch.setattr(constants, "ENDPOINT", server.url)
    with serving(tmp_path) as storage:
        server.link_host = storage.url
        open_file(f"{server.url}/{REPOSITORY}/resolve/main/a%20b.bin").read(900_000, 10)
    assert ["hf_secret" in str(host.requests) for host in (server, storage)] == [True, False]
    assert storage.requests


def test_the_login_goes_to_the_hub_alone(server, source, monkeypatch):
    monkeypatch.setenv("HF_TOKEN", "hf_secret")
    source.read(300_000, 1)
    monkeypatch.setattr(constants, "ENDPOINT", server.url)
    source.read(300_000, 1)
    assert ["hf_secret" in str(headers) for _, _, headers in server.requests[-2:]] == [False, True]


def test_messages_hide_passwords_and_signatures(server):
    with pytest.raises(FileNotFoundError) as caught:
        open_file(server.url.replace("//", "//user:secret@") + "/absent?0")
    assert caught.value.filename == f"{server.url}/absent"


def test_a_source_travels_without_its_first_bytes(source):
    sent = pickle.dumps(source)
    assert len(sent) < 500
    assert pickle.loads(sent).read(0, 100).tobytes() == DATA[:100]


@pytest.mark.parametrize(
    ("text", "revision", "path"),
    [
        ("o/m/", None, ""),
        ("hf://o/m@v1.0", "v1.0", ""),
        ("o/m@refs/pr/1", "refs/pr/1", ""),
        ("o/m@refs/pr/1/a/b/", "refs/pr/1", "a/b"),
        ("o/m@refs%2Fpr%2F1/a.gguf", "refs/pr/1", "a.gguf"),
        ("o/m@main/a", "main", "a"),
        ("o/m/a/b@refs/pr/1", "refs/pr/1", "a/b"),
        ("o/m/a@b.gguf", None, "a@b.gguf"),
        ("https://huggingface.co/o/m", None, ""),
        ("https://huggingface.co/o/m/tree/main/a", "main", "a"),
    ],
)
def test_every_form_of_a_hub_name(text, revision, path):
    assert HubName.parse(text) == ("o/m", revision, path)


@pytest.mark.parametrize("text", ["o", "/o/m", "o/m/../x", "o/m//x", "o/m@..%2Fx", "o/m@%2Fx", "o/m@"])
def test_a_hub_name_cannot_leave_the_cache(text):
    assert HubName.parse(text) is None
