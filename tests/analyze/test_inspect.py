import json
import struct
import subprocess
import sys

import gguf
import numpy as np
import pytest

from ggufsmith import UnsupportedError, convert_model, edit_model, inspect_model, open_model
from ggufsmith.analyze import scanning
from ggufsmith.formats import remote
from ggufsmith.tools.terminal import print_raw
from support import needs
from support.checkpoints import save_gguf
from support.cli import invoke, refusal, succeed
from support.imatrices import save_legacy_imatrix
from support.loading import SIZES, save_hollow
from support.server import serving


def inspected(*words):
    return json.loads(succeed("inspect", *words, "--json").stdout)


def test_json_agrees_with_the_gguf_package(model):
    found, reader = inspected(model), gguf.GGUFReader(model)
    assert found["format"] == "gguf"
    assert found["metadata"] == {key: f.contents() for key, f in reader.fields.items() if not key.startswith("GGUF.")}
    assert [(t["name"], t["type"], t["shape"], t["offset"], t["nbytes"]) for t in found["tensors"]] == [
        (t.name, t.tensor_type.name, t.shape.tolist()[::-1], t.data_offset, t.n_bytes) for t in reader.tensors
    ]
    summary, size = found["summary"], sum(t.n_bytes for t in reader.tensors)
    assert summary["parameters"] == summary["active_parameters"] == sum(t.n_elements for t in reader.tensors)
    assert summary["bits_per_weight"] == 8 * size / summary["parameters"]
    assert sum(share["nbytes"] for share in summary["by_type"]) == size
    assert {share["name"]: share["tensors"] for share in summary["by_role"]} == {
        "attention": 8, "feed-forward": 6, "norms": 5, "embeddings": 1, "output": 1,
    }  # fmt: skip


def test_the_first_screen_fits_a_terminal(model):
    lines = succeed("inspect", model, "--context", 1000).stdout.splitlines()
    assert len(lines) <= 30 and max(map(len, lines)) <= 100
    screen = " ".join(" ".join(lines).split())
    for fact in ("llama, 2 blocks", "Q4_K_M", "4 heads, 2 KV heads", "320 tokens", "{% for", "1.05 MB KV cache"):
        assert fact in screen
    memory = inspected(model, "--context", 1000)["memory"]
    assert memory["needed"] == memory["total"] + memory["working"] and "of working memory" in screen


def test_only_the_experts_in_use_are_active(tmp_path):
    shapes = {"blk.0.ffn_up_exps.weight": (8, 24, 32), "blk.0.ffn_up_shexp.weight": (192, 32), "output.weight": (5, 32)}
    path = save_hollow(tmp_path / "moe.gguf", "qwen2moe", SIZES | {"expert_count": 8, "expert_used_count": 2}, shapes)
    summary = inspect_model(path).summary
    assert (summary.parameters, summary.active_parameters) == (32 * (192 + 192 + 5), 32 * (48 + 192 + 5))
    assert "2 of 8 used, each 96 wide, and 1 shared, 192 wide" in succeed("inspect", path).stdout


@pytest.mark.parametrize(
    ("heads", "line"),
    [
        (0, None),
        (None, None),
        ("four", None),
        (4.0, None),
        ([0, 4, 8], "4 to 8 heads, 4 to 8 KV heads, in 2 blocks"),
        ([4], "4 heads, 4 KV heads, in 1 block"),
    ],
)
def test_odd_head_counts(heads, line, tmp_path):
    keys = {"block_count": 3, "embedding_length": 64, "attention.head_count": heads}
    screen = succeed("inspect", save_hollow(tmp_path / "odd.gguf", "llama", keys), "--context", 256).stdout
    assert line in screen if line else "heads" not in screen


def test_statistics_over_several_pieces(tmp_path):
    values = np.random.default_rng(0).normal(1000, 0.01, (3, scanning.PIECE_VALUES // 2 + 1)).astype(np.float32)
    values[2] += 1
    values[0, :3], values[2, -2:] = 0, (np.nan, -np.inf)
    path = save_gguf(tmp_path / "a.gguf", {"w": values, "ids": np.array([3, -1], np.int32)})
    finite = values[np.isfinite(values)].astype(np.float64)
    expected = {"min": 0, "max": finite.max(), "mean": finite.mean(), "std": finite.std(), "zeros": 3, "nonfinite": 2}
    weights, ids = inspected(path, "--stats")["tensors"]
    assert weights["stats"] == pytest.approx(expected, rel=1e-10)
    assert (ids["stats"]["min"], ids["stats"]["mean"]) == (-1, 1)


def test_one_tensor_and_a_pattern(model):
    (stored,) = [t for t in gguf.GGUFReader(model).tensors if t.name == "blk.1.ffn_up.weight"]
    values = gguf.quants.dequantize(stored.data, stored.tensor_type)
    detail = succeed("inspect", model, "--tensor", stored.name, "--stats").stdout
    assert f"{values[0, 0]:.6g} {values[0, 1]:.6g}" in detail and f"{values.std():.4g}" in detail
    assert [t["name"] for t in inspected(model, "--tensor", "*.attn_k.*")["tensors"]] == [
        f"blk.{number}.attn_k.weight" for number in (0, 1)
    ]
    both = inspected(model, "--tensor", "output.weight", "--tensor", "token_embd*", "--tensor", "output.weight")
    assert [t["name"] for t in both["tensors"]] == ["output.weight", "token_embd.weight"]
    assert "no tensor matches 'blk.9*'" in refusal("inspect", model, "--tensor", "blk.9*")
    assert "between 1 and" in refusal("inspect", model, "--context", 0, status=2)


def test_strings_have_no_power_over_the_terminal(tmp_path):
    text = "a\x1b]0;title\x07\u202e\r\n[/bold]"
    keys = {"general.name": text, text: [text], "tokenizer.ggml.tokens": [text], "tokenizer.chat_template": text}
    path = save_gguf(tmp_path / "a.gguf", {text: np.ones(2, np.float32)}, text, **keys)
    for words in (["--context", 1], ["--metadata"], ["--stats"]):
        printed = succeed("inspect", path, *words).stdout
        assert "\\x1b]0;title" in printed and all(line.isprintable() for line in printed.split("\n"))


def test_one_value_is_printed_whole_and_raw(tmp_path, monkeypatch, capsys):
    text = "é\x1b[2J\r\n\t" + "x" * 500
    keys = {"text": text, "bytes": b"\xff", "list": ["é", "b"], "eps": 1e-5}
    path = save_gguf(tmp_path / "a.gguf", {}, "new", **keys)
    printed = [succeed("inspect", path, "--get", key).stdout_bytes for key in ("text", "bytes", "list", "new.eps")]
    assert printed == [text.encode(), b"\xff", '["é", "b"]\n'.encode(), b"1e-05\n"]
    assert inspected(path, "--get", "list").items() >= {"type": "string[]", "value": ["é", "b"]}.items()
    assert "did you mean new.eps?" in refusal("inspect", path, "--get", "eps")
    assert invoke("inspect", path, "--get", "text", "--stats").exit_code == 2
    monkeypatch.setattr(sys.stdout, "isatty", lambda: True)
    print_raw(text)
    assert capsys.readouterr().out == f"é\\x1b[2J\\r\n{' ' * 8}{'x' * 500}\n"


def test_a_token_is_found_by_its_text_or_its_id(model):
    texts = gguf.GGUFReader(model).fields["tokenizer.ggml.tokens"].contents()
    end = {"id": 2, "text": "</s>", "type": "control", "keys": ["tokenizer.ggml.eos_token_id"]}
    digit = {"id": texts.index("2"), "text": "2", "type": "normal", "keys": []}
    assert inspected(model, "--token", "2", "--token", "</s>")["tokens"] == [end, digit, end]
    assert [token.id for token in open_model(model).find_tokens(2)] == [2]
    assert succeed("inspect", model, "--token", " ").stdout.split()[4:] == [str(texts.index("Ġ")), '"Ġ"', "normal"]
    assert "from 0 to 319" in refusal("inspect", model, "--token", 320)
    assert "did you mean '</s>'" in refusal("inspect", model, "--token", "</S>")


def test_sentencepiece_s_spellings_are_found(tmp_path):
    path = save_gguf(tmp_path / "a.gguf", {}, **{"tokenizer.ggml.tokens": ["▁a", "<0x0A>"]})
    assert [token["id"] for token in inspected(path, "--token", "\n", "--token", " a")["tokens"]] == [1, 0]


def test_what_a_file_was_made_from_and_with(checkpoint, originals, out):
    def screen(path):
        return " ".join(succeed("inspect", path).stdout.split())

    assert "quantized with no importance matrix or calibration" in screen(originals["Q4_K_M"])
    assert "quantized" not in screen(originals["F16"])
    tensors = open_model(originals["F16"]).tensors.values()
    importance = {t.name: np.ones(t.shape[-1], np.float32) for t in tensors if t.name.startswith("blk") and t.shape[1:]}
    imatrix = save_legacy_imatrix(out / "imatrix.dat", importance)
    first = convert_model(checkpoint, out / "first.gguf", "Q6_K", imatrix=imatrix).path
    source = {"huggingface.repository": "owner/model", "revision": "ab" * 20}
    edit_model(
        first, set={f"general.source.{key}": text for key, text in source.items()} | {"general.quantized_by": "Me"}
    )
    for fact in (
        "source owner/model, revision abababababab ",
        "quantized with an importance matrix",
        "quantized by Me",
    ):
        assert fact in screen(first)
    succeed("quantize", first, out / "second.gguf", "Q4_0", "--allow-requantize")
    for fact in ("with no importance", "requantized from first.gguf, Q6_K, made with an importance matrix"):
        assert fact in screen(out / "second.gguf")
    edit_model(first, set={"quantize.calibration.text": "wiki.txt", "quantize.calibration.chunks": 32})
    assert "and calibration (wiki.txt, 32 chunks)" in screen(first)
    assert "imatrix, calibrated" in succeed("inspect", first, out / "second.gguf").stdout


def retyped(path, name, type_id):
    """Gives a matrix another type id, and leaves its bytes."""
    data = bytearray(path.read_bytes())
    struct.pack_into("<I", data, data.index(name.encode()) + len(name) + 20, type_id)
    path.write_bytes(data)
    return path


@pytest.mark.parametrize(("type_id", "name", "nbytes"), [(42, "Q2_0", 72), (43, "F8_E4M3", 256)])
def test_the_newest_types_are_read(type_id, name, nbytes, tmp_path):
    path = retyped(save_gguf(tmp_path / "a.gguf", {"matrix": np.zeros((2, 128), np.int8)}), "matrix", type_id)
    (tensor,) = inspected(path, "--stats")["tensors"]
    assert (tensor["type"], tensor["nbytes"], tensor["stats"]["zeros"]) == (name, nbytes, 256)


@pytest.mark.parametrize(("type_id", "cause"), [(44, "newer than this version"), (999, "newer than"), (31, "retired")])
def test_an_unknown_type_is_no_damage_and_the_rest_of_the_header_is_shown(type_id, cause, model, tmp_path):
    name, before = "blk.1.ffn_up.weight", inspected(model, "--stats")
    result = invoke("inspect", retyped(model, name, type_id), "--stats", "--json", "--html", tmp_path / "a.html")
    assert result.exit_code == 1 and cause in result.stderr and "damage" not in result.stderr
    (changed,) = [tensor for tensor in before["tensors"] if tensor["name"] == name]
    changed["type"], _ = f"type {type_id}", changed.pop("stats")
    found = json.loads(result.stdout)
    assert (found["metadata"], found["tensors"]) == (before["metadata"], before["tensors"])
    assert f"type {type_id}" in invoke("inspect", model).stdout and cause in invoke("check", model).stdout
    assert cause in refusal("edit", model, "-o", tmp_path / "out.gguf")
    with pytest.raises(UnsupportedError):
        open_model(model)


def test_rwkv_cpp_files():
    path = needs.shared("data/rwkv/tiny-rwkv-7v0-834K-Q5_1.bin")
    summary = inspected(path)["summary"]
    assert (summary["architecture"], summary["blocks"], summary["by_role"][0]["name"]) == ("rwkv7", 12, "recurrent")
    assert "sound" in succeed("check", path).stdout
    assert "GGUF only" in refusal("inspect", path, "--context", 8)
    assert "GGUF only" in refusal("edit", path, "-o", "unwritten.bin")


def test_no_heavy_library_is_imported(model):
    program = "import sys; from ggufsmith.tools.main import cli; sys.stderr.isatty = lambda: True; "
    program += "cli(standalone_mode=False); print(*sys.modules)"
    words = subprocess.check_output([sys.executable, "-c", program, "inspect", model], text=True).split()
    assert "numpy" in words and not {"gguf", "jinja2", "rich", "huggingface_hub", "torch", "tokenizers"} & set(words)
    assert not [word for word in words if word.startswith("ggufsmith.calibrate")]


@pytest.fixture
def server(tmp_path, monkeypatch):
    monkeypatch.setattr(remote, "FIRST_WAIT_SECONDS", 0)
    monkeypatch.setenv("NO_PROXY", "127.0.0.1")
    keys = SIZES | {"tokenizer.ggml.tokens": [f"token {number}" for number in range(10_000)]}
    save_hollow(tmp_path / "large.gguf", "llama", keys, {"token_embd.weight": (10_000, 1024)})
    with serving(tmp_path) as running:
        yield running


@pytest.mark.parametrize("trouble", [None, "ignores ranges", "drop", "hang up", 503])
def test_remote_files(server, trouble):
    server.ignore_ranges = trouble == "ignores ranges"
    server.faults.extend([trouble, None, trouble, trouble] if trouble and not server.ignore_ranges else [])
    found, local = inspected(f"{server.url}/large.gguf"), inspected(server.folder / "large.gguf")
    assert (found["metadata"], found["summary"]) == (local["metadata"], local["summary"])
    assert not server.faults and (server.ignore_ranges or server.bytes_sent < 1_000_000)


def test_a_server_that_always_hangs_up(server):
    server.lasting_fault = "hang up"
    assert "keeps dropping" in refusal("inspect", f"{server.url}/large.gguf")


def test_remote_shards(server, model):
    succeed("split", model, server.folder / "part", "--max-size", "300K")
    (first,) = server.folder.glob("part-00001-*")
    assert inspected(f"{server.url}/{first.name}")["summary"] == inspected(model)["summary"]
    assert "on this machine" in refusal("edit", f"{server.url}/{first.name}", "--set", "a=1")
