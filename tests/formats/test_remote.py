import os
import pickle

import numpy as np
import pytest

from ggufsmith import FormatError, TransferError, UnsupportedError
from ggufsmith.formats import remote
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
    monkeypatch.setattr(remote.constants, "HF_HUB_DOWNLOAD_TIMEOUT", 0.5)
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


def test_a_signed_link_is_used_until_it_expires(server, tmp_path):
    (tmp_path / "w.bin").write_bytes(DATA)
    source = open_file(f"{server.url}/{REPOSITORY}/resolve/main/w.bin")
    for signature in (0, 0, 0, 1, 1):
        server.signature = signature
        assert source.read(900_000, 10).tobytes() == DATA[900_000:900_010]
    assert sum("/resolve/" in path for _, path, _ in server.requests) == 2


def test_the_login_goes_to_the_hub_alone(server, source, monkeypatch):
    monkeypatch.setenv("HF_TOKEN", "hf_secret")
    source.read(300_000, 1)
    monkeypatch.setattr(remote.constants, "ENDPOINT", server.url)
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
