"""`convert --calibrate`, on tiny models of each kind of layer."""

import json
import re
import shutil
import sys
from types import SimpleNamespace

import gguf
import numpy as np
import pytest

import ggufsmith
from support import llama, needs, tiny_models
from support.cases import CASES
from support.checkpoints import save_llama, stored_tensors
from support.cli import refusal, succeed
from support.families import PROMPT

pytestmark = pytest.mark.filterwarnings("ignore::ggufsmith.GGUFSmithWarning")

SHORT = {"chunks": 16, "context": 32}
FLAGS = "--chunks", 16, "--context", 32
KINDS = "llama", "gpt2", "phi 3, long", "granite moe", "gpt-oss", "deepseek v3", "gemma 3", "mamba 2", "qwen3.5"


def loss(path, folder, text, chunks=8):
    return ggufsmith.evaluate_model(path, folder, text, chunks=chunks, context=32).kld


def distance(path, name, parameter):
    stored, source = next(t for t in gguf.GGUFReader(path).tensors if t.name == name), parameter.data.numpy()
    return np.linalg.norm(gguf.dequantize(stored.data, stored.tensor_type) - source) / np.linalg.norm(source)


@pytest.mark.parametrize(
    "name", [*KINDS, "mistral 3, multimodal", "gpt-neox", "mamba 1", "gemma 4, shared keys", "llama 4", "deepseek v4"]
)
def test_calibration_loses_less_on_unseen_text(name, saved, text, unseen, tmp_path):
    folder = saved(name)
    plain = ggufsmith.convert_model(folder, tmp_path / "plain.gguf", "Q4_0").path
    calibrated = ggufsmith.convert_model(folder, tmp_path / "calibrated.gguf", "Q4_0", calibrate=text, **SHORT).path
    assert loss(calibrated, folder, unseen) < 0.6 * loss(plain, folder, unseen)


@pytest.mark.parametrize(
    ("name", "effort"), [("bert", "full"), ("modernbert", "quick"), ("nomicbert", "full"), ("embeddinggemma", "full")]
)
def test_a_calibrated_encoder_has_closer_embeddings_in_llama_cpp(name, effort, saved, text, unseen, tmp_path):
    folder = saved(name)
    plain = ggufsmith.convert_model(folder, tmp_path / "plain.gguf", "Q4_0").path
    calibrated = ggufsmith.convert_model(folder, tmp_path / "c.gguf", "Q4_0", calibrate=text, effort=effort, **SHORT)

    def error(path):
        run = llama.evaluate(path, unseen.read_text()[:60], embeddings=True)
        return llama.row_errors(run.values, tiny_models.outputs(tiny_models.load(folder), run.tokens)).mean()

    assert error(calibrated.path) < 0.8 * error(plain)


@pytest.mark.parametrize("name", ["llama", "granite moe"])
def test_quick_effort_loses_more_than_full_and_less_than_none(name, saved, text, unseen, tmp_path):
    folder, paths = saved(name), [tmp_path / f"{effort}.gguf" for effort in ("full", "quick", "none")]
    # With fewer tokens, the gap between the efforts is no wider than that between two CPUs' rounding.
    flags = "--chunks", 64, "--context", 32
    for path in paths[:2]:
        succeed("convert", folder, "-t", "Q4_0", "--calibrate", text, *flags, "--effort", path.stem, "-o", path)
    succeed("convert", folder, "-t", "Q4_0", "-o", paths[2])
    full, quick, plain = (loss(path, folder, unseen, chunks=32) for path in paths)
    assert full < quick < 0.8 * plain


def test_a_size_target_does_not_spend_its_bytes_on_a_table_that_is_never_measured(text, unseen, tmp_path):
    case = CASES["gemma 4, shared keys"]
    tables = {"hidden_size_per_layer_input": 256, "vocab_size": 2048, "vocab_size_per_layer_input": 2048}
    folder = tiny_models.save(tiny_models.build(case.model_type, **case.settings | tables), tmp_path / "model")
    mixed = ggufsmith.convert_model(folder, tmp_path / "mixed.gguf", calibrate=text, **SHORT).path
    target = {"target_size": mixed.stat().st_size, "calibrate": text, **SHORT}
    sized = ggufsmith.convert_model(folder, tmp_path / "sized.gguf", **target).path
    assert loss(sized, folder, unseen) < loss(mixed, folder, unseen)


def test_an_effort_needs_a_calibration(checkpoint, tmp_path):
    assert "for --calibrate" in refusal("convert", checkpoint, "--effort", "quick", "-o", tmp_path, status=2)


def test_a_tied_embedding_does_not_make_up_for_the_errors_of_the_layers(saved, text, tmp_path):
    model = tiny_models.load(saved("gpt2"))
    # As in the published GPT-2, a few huge inputs of the head shift all the logits alike.
    model.transformer.ln_f.weight.data[:2] = 100
    model.transformer.wte.weight.data[:, :2] = 1
    folder = tiny_models.save(model, tmp_path / "model")
    path = ggufsmith.convert_model(folder, tmp_path / "m.gguf", "Q2_K", calibrate=text, **SHORT).path
    assert distance(path, "token_embd.weight", model.transformer.wte.weight) < 0.05


@pytest.mark.parametrize("effort", ["quick", "full"])
def test_no_matrix_chases_the_drift_of_a_token_with_a_huge_residual_stream(effort, saved, text, tmp_path):
    model = tiny_models.load(saved("llama"))
    # As the first token's is in the published Granite, from its sixth layer on.
    letter = needs.module("transformers").AutoTokenizer.from_pretrained(saved("llama")).convert_tokens_to_ids("w")
    model.model.embed_tokens.weight.data[letter] *= 1000
    folder = tiny_models.save(model, tmp_path / "model")
    plain = ggufsmith.convert_model(folder, tmp_path / "plain.gguf", "Q4_0").path
    calibrated = ggufsmith.convert_model(folder, tmp_path / "c.gguf", "Q4_0", calibrate=text, effort=effort, **SHORT)
    matrix = "blk.0.attn_output.weight", model.model.layers[0].self_attn.o_proj.weight
    assert distance(calibrated.path, *matrix) < 1.5 * distance(plain, *matrix)


def test_llama_cpp_runs_each_mix_closer_to_the_source_than_with_an_imatrix(saved, text, tmp_path):
    folder, types = saved("llama"), ["Q2_K", "Q3_K_M", "Q4_K_M", "IQ4_XS", "IQ2_XS"]
    matrix = ggufsmith.compute_imatrix(folder, text, tmp_path / "imatrix.gguf", **SHORT).path
    plain = ggufsmith.convert_model(folder, tmp_path / "plain", types, imatrix=matrix)
    calibrated = ggufsmith.convert_model(folder, tmp_path / "calibrated", types, calibrate=text, **SHORT)
    model = tiny_models.load(folder)

    def error(output):
        tokens, logits = llama.logits(output.path, text.read_text()[-40:])
        return llama.relative_error(logits, tiny_models.logits(model, tokens))

    for theirs, ours in zip(plain.outputs, calibrated.outputs, strict=True):
        assert [t.type for t in ours.tensors] == [t.type for t in theirs.tensors]
        assert error(ours) < error(theirs), ours.type


def test_several_types_get_the_bytes_of_each_alone_and_leave_nothing_else(saved, text, tmp_path):
    both = ggufsmith.convert_model(saved("llama"), tmp_path / "both", ["Q2_K", "Q4_0"], calibrate=text, **SHORT)
    alone = ggufsmith.convert_model(saved("llama"), tmp_path / "alone.gguf", "Q4_0", calibrate=text, **SHORT)
    assert both.outputs[1].path.read_bytes() == alone.path.read_bytes()
    assert set((tmp_path / "both").iterdir()) == {output.path for output in both.outputs}


def test_the_file_says_how_it_was_made(saved, text, tmp_path):
    succeed("convert", saved("llama"), "--calibrate", text, *FLAGS, "--target-bpw", 4, "-o", tmp_path / "m.gguf")
    metadata = json.loads(succeed("inspect", tmp_path / "m.gguf", "--json").stdout)["metadata"]
    assert {key: value for key, value in metadata.items() if key.startswith("quantize.")} == {
        "quantize.calibration.method": "error feedback",
        "quantize.calibration.search": "fast",
        "quantize.calibration.effort": "full",
        "quantize.calibration.text": "seen.txt",
        "quantize.calibration.chunks": 16,
        "quantize.calibration.context": 32,
        "quantize.target": "4BPW",
    }


def test_one_repeated_token_gives_singular_covariances_and_idle_experts_but_a_sound_file(saved, tmp_path):
    folder, dull = saved("glm 4 moe"), tmp_path / "dull.txt"
    dull.write_text("~" * 20)
    with pytest.warns(ggufsmith.GGUFSmithWarning) as caught:
        path = ggufsmith.convert_model(folder, tmp_path, "Q4_K_M", calibrate=dull, context=8).path
    assert all(part in str([str(w.message) for w in caught]) for part in ("fills only 2 of 32", "saw no token"))
    tokens, logits = llama.logits(path, PROMPT)
    assert np.corrcoef(logits, tiny_models.logits(tiny_models.load(folder), tokens))[0, 1] > 0.8


def test_text_from_a_windows_editor_gives_the_same_tensors(saved, text, tmp_path):
    lines = text.read_text().replace(" e", "\ne")
    (tmp_path / "clean").write_text(lines)
    (tmp_path / "saved").write_text(lines, encoding="utf-8-sig", newline="\r\n")
    clean, windows = (
        ggufsmith.convert_model(saved("llama"), tmp_path / f"{name}.gguf", calibrate=tmp_path / name, **SHORT).path
        for name in ("clean", "saved")
    )
    assert stored_tensors(clean) == stored_tensors(windows)


@pytest.mark.parametrize(
    ("content", "flags", "status", "cause"),
    [
        (b"", FLAGS, 1, "0 tokens do not fill one chunk"),
        (b"too short", FLAGS, 1, "give a longer text"),
        (b"caf\xe9 " * 99, FLAGS, 1, "UTF-8"),
        (b"text", ("--context", 512), 2, "pass --context 256 or less"),
        (b"text", ("--chunks", 0), 2, "--chunks must be at least 1"),
        (b"text", ("--device", "abacus"), 2, "--device: torch cannot use the device 'abacus'"),
        (b"text", ("--prune-layers", 0), 2, "needs every layer"),
    ],
)
def test_wrong_requests_are_refused(content, flags, status, cause, saved, tmp_path):
    (text := tmp_path / "text").write_bytes(content)
    assert cause in refusal("convert", saved("llama"), "--calibrate", text, *flags, "-o", tmp_path, status=status)
    assert list(tmp_path.iterdir()) == [text]


@pytest.mark.parametrize("name", ["t5", "t5 encoder"])
def test_models_that_cannot_be_run_by_layer_say_so(name, saved, text, tmp_path):
    assert "cannot run this model" in refusal("convert", saved(name), "--calibrate", text, *FLAGS, "-o", tmp_path)


def test_the_text_is_never_overwritten(saved, text, tmp_path):
    (own := tmp_path / "text").write_text(text.read_text())
    assert "overwrite an input" in refusal("convert", saved("llama"), "--calibrate", own, *FLAGS, "-o", own)
    assert "overwrite an input" in refusal("imatrix", saved("llama"), "--text", own, *FLAGS, "-o", own)


def test_a_nan_weight_is_refused(text, tmp_path):
    needs.module("transformers")
    folder = save_llama(tmp_path / "model")
    tiny_models.rewrite(folder, lambda w: w | {(name := "model.layers.1.mlp.up_proj.weight"): w[name] * np.nan})
    assert "layer 1 gives NaN" in refusal("convert", folder, "--calibrate", text, *FLAGS, "-o", tmp_path / "m.gguf")
    assert list(tmp_path.iterdir()) == [folder]


def test_without_torch_the_commands_say_what_to_install(text, tmp_path, monkeypatch):
    folder = save_llama(tmp_path / "model")
    monkeypatch.setitem(sys.modules, "torch", None)
    path = ggufsmith.convert_model(folder, tmp_path, target_bpw=5).path
    for words in (
        ("convert", folder, "--calibrate", text),
        ("imatrix", folder, "--text", text, "-o", tmp_path / "imatrix"),
        ("eval", path, "--base", folder, "--text", text),
    ):
        assert ".[torch]" in refusal(*words)


@pytest.mark.parametrize("name", ["llama", "mixtral"])
def test_the_free_disk_must_hold_the_scratch_files_too(name, saved, text, tmp_path, monkeypatch):
    options, used = {"calibrate": text, "chunks": 4, "context": 64}, []

    def note(*_):
        used.append(sum(path.stat().st_size for path in tmp_path.rglob("*") if path.is_file()))

    remove = shutil.rmtree
    monkeypatch.setattr(shutil, "rmtree", lambda *args, **kwargs: (note(), remove(*args, **kwargs)))
    planned = ggufsmith.convert_model(saved(name), tmp_path / "m.gguf", dry_run=True, **options)
    ggufsmith.convert_model(saved(name), tmp_path / "m.gguf", progress=note, **options).path.unlink()
    assert max(used) < planned.calibration.scratch + planned.outputs[0].size < 1.5 * max(used)
    monkeypatch.setattr(shutil, "disk_usage", lambda _: SimpleNamespace(free=int(0.95 * max(used))))
    with pytest.raises(ggufsmith.GGUFSmithError, match="scratch files needs") as caught:
        ggufsmith.convert_model(saved(name), tmp_path / "m.gguf", **options)
    assert int(re.search(r"needs ([\d,]+)", str(caught.value))[1].replace(",", "")) < 1.5 * max(used)
    assert not list(tmp_path.iterdir())


def test_a_dry_run_says_what_calibration_would_take(saved, text, out):
    words = "convert", saved("mixtral"), "--calibrate", text, "--context", 64, "--dry-run", "-o", out
    assert re.search(r"calibration: about .* of memory, .* of scratch disk, \d+ min", succeed(*words).stdout)
    short, long = (json.loads(succeed(*words, "--chunks", n, "--json").stdout)["calibration"] for n in (32, 64))
    assert short.keys() == {"memory", "scratch", "seconds"}
    assert short["scratch"] < long["scratch"] < 2 * short["scratch"]
    assert not list(out.iterdir())


def test_beside_transformers_4_the_commands_say_what_to_upgrade(text, tmp_path, monkeypatch):
    monkeypatch.setattr("importlib.metadata.version", {"torch": "2.13.0+cpu", "transformers": "4.57.6"}.get)
    assert "transformers 5 or later" in refusal("convert", save_llama(tmp_path / "model"), "--calibrate", text)
