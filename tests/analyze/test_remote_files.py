"""`inspect`, `check` and `diff` fetch only what they need of a file on a server."""

import json

import pytest

import ggufsmith
from ggufsmith.formats import remote
from support import cli
from support.checkpoints import save_llama
from support.server import REPOSITORY, serving

HEAD = remote._HEAD_BYTES


@pytest.fixture(scope="module")
def files(tmp_path_factory):
    folder = tmp_path_factory.mktemp("served")
    source = save_llama(tmp_path_factory.mktemp("source"), intermediate_size=8192)
    whole = ggufsmith.convert_model(source, folder / "whole.gguf", "Q8_0").path
    return whole, ggufsmith.split_model(whole, folder / "split" / "part", "6M").paths


@pytest.fixture
def server(files, monkeypatch):
    monkeypatch.setenv("NO_PROXY", "127.0.0.1")
    with serving(files[0].parent) as running:
        yield running


@pytest.fixture(params=["whole", "split"])
def served(request, files, server):
    """A model's address, and the paths of its files."""
    paths = files[1] if request.param == "split" else files[:1]
    return f"{server.url}/{REPOSITORY}/resolve/main/{paths[0].relative_to(server.folder).as_posix()}", paths


def printed(*words):
    result = json.loads(cli.succeed(*words, "--json").stdout)
    return {name: value for name, value in result.items() if name != "file"}


def test_headers_alone(served, server, files, tmp_path):
    url, paths = served
    for words in (
        ["inspect", url, "--context", 64],
        ["inspect", url, "--get", "general.name"],
        ["inspect", url, "--token", 1],
        ["check", url, "--header-only"],
        ["diff", url, files[0], "--header-only", "--html", tmp_path / "a.html"],
        ["edit", files[0], "--from", url, "--dry-run"],
    ):
        server.bytes_sent = 0
        cli.succeed(*words)
        assert server.bytes_sent == HEAD * len(paths), words


@pytest.mark.parametrize("command", ["check", "diff"])
def test_weights_are_fetched_once_and_in_few_requests(command, served, server, files):
    url, paths = served
    other = files[:1] if command == "diff" else ()
    assert printed(command, *other, url) == printed(command, *other, paths[0])
    assert server.bytes_sent <= sum(path.stat().st_size + HEAD for path in paths)
    assert len(server.requests) <= len(ggufsmith.open_model(paths[0]).tensors) + 3 * len(paths)


def test_only_the_tensors_that_are_looked_at(served, server, files, tmp_path):
    url, paths = served
    tensors, words = ggufsmith.open_model(files[0]).tensors, ("--tensor", "blk.1.ffn_up.weight", "--stats")
    found, local = (printed("inspect", file, *words)["tensors"][0]["stats"] for file in (url, files[0]))
    assert found == local and server.bytes_sent <= HEAD * len(paths) + tensors["blk.1.ffn_up.weight"].nbytes
    server.bytes_sent = 0
    narrow = ggufsmith.convert_model(save_llama(tmp_path / "narrow"), tmp_path / "narrow.gguf", "Q8_0").path
    cli.succeed("diff", narrow, url)
    assert (
        server.bytes_sent <= HEAD * len(paths) + sum(t.nbytes for t in tensors.values() if "ffn_" not in t.name) + 2048
    )


def test_a_signature_is_not_printed(server):
    for words in (["check"], ["inspect", "--json"]):
        assert "?0" not in cli.succeed(*words, f"{server.url}/whole.gguf?0").output


def test_a_repository_on_the_hub_is_a_folder(server, files, tmp_path):
    names = REPOSITORY, f"{REPOSITORY}@main/split", f"{REPOSITORY}/whole.gguf", "owner/absent"
    process = cli.start("inspect", *names, "--json", environment=server.hub_environment(tmp_path))
    absent, *found = json.loads(process.communicate()[0])
    first = f"split/{files[1][0].name}"
    assert [e["file"] for e in found] == [f"{REPOSITORY}/{first}", names[2], f"{REPOSITORY}@main/{first}"]
    assert absent["error"]["code"] == "not-found" and found[0]["summary"] == found[1]["summary"]
    assert server.bytes_sent < HEAD * (2 * len(files[1]) + 2)
