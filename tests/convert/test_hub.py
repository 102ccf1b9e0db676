"""Models by their Hub name, from a stand-in on this machine."""

import pytest

import ggufsmith
from support import cli
from support.checkpoints import llama_weights, save_llama, stored_tensors
from support.server import COMMIT, REPOSITORY, serving
from support.tokenizers import update_json


@pytest.fixture
def server(large):
    with serving(large[0]) as running:
        yield running


@pytest.fixture
def convert(server, tmp_path, out):
    def run(*flags, name=REPOSITORY, status=0, **environment):
        words = "convert", name, "-o", out / "m.gguf", "--search", "reference", *flags
        return cli.finish(
            cli.start(*words, environment=server.hub_environment(tmp_path / "home") | environment), status
        )

    return run


def same_tensors(path, expected):
    """The headers differ, as a Hub name also tells the model's owner."""
    data = len(expected) - 20_000
    return path.read_bytes()[-data:] == expected[-data:]


def test_downloaded_offline_and_streamed_runs_agree(convert, server, large, out, tmp_path):
    server.faults.extend([None, "drop", None, 429, "drop", 503, None, "hang up"])
    convert("--stream", HF_TOKEN="hf_secret")
    streamed = (out / "m.gguf").read_bytes()
    assert same_tensors(out / "m.gguf", large[1])
    assert not server.faults
    assert sum(path.stat().st_size for path in (tmp_path / "home").rglob("*")) < 1e6
    resolved = [(path, str(headers)) for _, path, headers in server.requests if "/resolve/" in path]
    assert resolved
    assert all(COMMIT in path and "hf_secret" in headers for path, headers in resolved)
    assert sum(path.endswith(".safetensors") for path, _ in resolved) == 1

    convert()
    assert (out / "m.gguf").read_bytes() == streamed
    server.requests.clear()
    convert(HF_HUB_OFFLINE="1")
    assert (out / "m.gguf").read_bytes() == streamed
    assert not server.requests


def test_a_lost_connection_is_resumed(convert, server, large, out):
    server.faults.extend([None] * 60)
    server.lasting_fault = 410
    assert "410" in convert("--stream", "--resume", status=1)
    assert not (out / "m.gguf").exists()
    server.lasting_fault, server.bytes_sent = None, 0
    convert("--stream", "--resume")
    assert same_tensors(out / "m.gguf", large[1])
    assert server.bytes_sent < 0.7 * (large[0] / "model.safetensors").stat().st_size


def test_a_dry_run_reads_only_headers(convert, server, out):
    convert("--dry-run")
    assert server.bytes_sent < 500_000
    assert not list(out.iterdir())


def test_an_unknown_name(convert):
    assert "no such model on the Hub" in convert(name="owner/absent", status=1)


def test_a_subfolder_of_a_pull_request(convert, server, checkpoint, out, tmp_path):
    tuned = save_llama(checkpoint / "checkpoint-25", {name: 2 * w for name, w in llama_weights().items()})
    expected = stored_tensors(ggufsmith.convert_model(tuned, tmp_path / "local.gguf", search="reference").path)
    server.folder, server.revisions = checkpoint, ["refs/pr/1"]
    name = f"{REPOSITORY}@refs/pr/1/{tuned.name}"
    for flags, environment in (["--stream"], {}), ([], {}), ([], {"HF_HUB_OFFLINE": "1"}):
        convert(*flags, name=name, **environment)
        assert stored_tensors(out / "m.gguf") == expected
        metadata = ggufsmith.open_model(out / "m.gguf").metadata
        source = [value for key, value in metadata.items() if key.startswith("general.source.")]
        assert source == [REPOSITORY, f"https://huggingface.co/{REPOSITORY}", COMMIT, tuned.name]
        (out / "m.gguf").unlink()
    assert all(f"/{tuned.name}/" in path for _, path, _ in server.requests if not path.startswith("/api/"))
    assert "subfolder" in convert(name=f"{REPOSITORY}@refs/pr/1/absent", status=1)


def test_a_cached_model_converts_offline_without_its_card(convert, server, checkpoint, out, tmp_path):
    (checkpoint / "README.md").write_text("# Tiny\n")
    server.folder = checkpoint
    assert "did not give it" in convert(HF_HUB_OFFLINE="1", status=1)
    convert()
    online = (out / "m.gguf").read_bytes()
    (out / "m.gguf").unlink()
    (card,) = (tmp_path / "home").rglob("README.md")
    card.unlink()
    convert(HF_HUB_OFFLINE="1")
    assert (out / "m.gguf").read_bytes() == online


def test_a_hub_out_of_reach_is_not_tried_again(convert, server, checkpoint, out, tmp_path):
    server.folder = checkpoint
    convert()
    server.shutdown()
    server.server_close()
    assert "Retrying" not in convert()
    said = convert(name="owner/absent", status=1)
    assert "did not give it" in said
    assert "Retrying" not in said


@pytest.mark.parametrize(
    ("file", "changes", "cause"),
    [
        ("config.json", {"hidden_act": "relu"}, "hidden_act"),
        ("config.json", {"quantization_config": {"quant_method": "novel"}}, "novel"),
        ("tokenizer.json", {"model": {"type": "WordLevel", "vocab": {"a": 0}, "unk_token": "a"}}, "WordLevel"),
    ],
)
def test_config_and_tokenizer_are_judged_before_any_download(convert, server, checkpoint, file, changes, cause):
    update_json(checkpoint / file, **changes)
    server.folder = checkpoint
    assert cause in convert(status=1)
    assert not [path for _, path, _ in server.requests if path.endswith(".safetensors")]
