"""`imatrix` against llama-imatrix, and `eval` against llama-perplexity."""

import json
import re
import shutil

import gguf
import numpy as np
import pytest
from safetensors.numpy import load_file, save_file

import ggufsmith
from support import llama, needs
from support.checkpoints import seeded
from support.cli import refusal, succeed
from support.tokenizers import write_json

pytestmark = pytest.mark.filterwarnings("ignore::ggufsmith.GGUFSmithWarning")

WITH_STAND_INS = "glm 4v", "glm 4v moe", "glm ocr", "qwen2.5 vl", "qwen3 vl", "qwen3 vl moe"
FLAGS = "--chunks", 4, "--context", 64
EXACTLY = "-ctk", "f32", "-ctv", "f32", "-fa", "off", "-t", 1


def entries(path):
    return {tensor.name: np.array(tensor.data).ravel() for tensor in gguf.GGUFReader(path).tensors}


@pytest.mark.parametrize("name", ["llama", "gpt2", "qwen2 moe", "qwen3.5", "deepseek v3", *WITH_STAND_INS])
def test_the_importance_matrix_is_that_of_llama_imatrix(name, saved, text, tmp_path):
    model = ggufsmith.convert_model(saved(name), tmp_path, "F32").path
    succeed("imatrix", saved(name), "--text", text, *FLAGS, "-o", tmp_path / "ours.gguf")
    llama.run(
        "llama-imatrix",
        "-m",
        model,
        "-f",
        text,
        "--chunks",
        4,
        "-c",
        64,
        "-b",
        64,
        *EXACTLY,
        "-o",
        tmp_path / "theirs.gguf",
    )
    ours, theirs = entries(tmp_path / "ours.gguf"), entries(tmp_path / "theirs.gguf")
    # llama-imatrix also measures routers, which are never quantized, and keeps statistics for its own reports.
    assert ours.keys() == {key for key in theirs if key.endswith((".in_sum2", ".counts")) and "ffn_gate_inp" not in key}
    for key, values in ours.items():
        assert llama.relative_error(values, theirs[key]) < 2e-3, key
    said = llama.run("llama-quantize", "--imatrix", tmp_path / "ours.gguf", model, tmp_path / "q.gguf", "IQ4_XS")
    assert f"loaded {len(ours) // 2} importance matrix entries" in said


def test_eval_agrees_with_llama_perplexity(tmp_path):
    needs.module("transformers")
    folder, text = needs.hub_model(needs.SMOLLM), needs.shared("data/text/wikitext2-test.txt")
    (short := tmp_path / "text").write_text(text.read_text()[:9000])
    half, small = (output.path for output in ggufsmith.convert_model(folder, tmp_path, ["F16", "Q4_0"]).outputs)
    common = "-f", short, "--chunks", 2, "-c", 256, "-b", 256, "--kl-divergence-base", tmp_path / "logits"
    llama.run("llama-perplexity", "-m", half, *common)
    said = llama.run("llama-perplexity", "-m", small, *common, "--kl-divergence", until="Same top p:")
    ours = json.loads(
        succeed("eval", small, "--base", folder, "--text", short, "--chunks", 2, "--context", 256, "--json").stdout
    )
    for key, label, unit in (
        ("kld", "Mean +KLD", 1),
        ("perplexity", r"Mean PPL\(Q\)", 1),
        ("base_perplexity", r"Mean PPL\(base\)", 1),
        ("top1", "Same top p", 0.01),
    ):
        value, error = (unit * float(number) for number in re.findall(label + r" *: +(\S+) ± +(\S+)", said)[0])
        assert (ours[key], ours[f"{key}_error"]) == pytest.approx((value, error), rel=0.05), key


def test_a_file_at_the_source_s_precision_has_lost_nothing(saved, text, tmp_path):
    path = ggufsmith.convert_model(saved("mixtral"), tmp_path, "F32").path
    found = ggufsmith.evaluate_model(path, saved("mixtral"), text, chunks=2, context=16)
    assert (found.tokens, found.kld_max, found.top1) == (14, pytest.approx(0, abs=1e-6), 1)
    assert "100.00%" in succeed("eval", path, "--base", saved("mixtral"), "--text", text, *FLAGS).stdout


def test_several_files_get_their_own_figures_from_one_run_of_the_base(saved, text, tmp_path):
    paths = [output.path for output in ggufsmith.convert_model(saved("llama"), tmp_path, ["Q2_K", "Q8_0"]).outputs]
    reports = []
    found = ggufsmith.evaluate_models(
        paths, saved("llama"), text, chunks=4, context=64, progress=lambda *report: reports.append(report)
    )
    assert found == tuple(ggufsmith.evaluate_model(path, saved("llama"), text, chunks=4, context=64) for path in paths)
    assert found[0].kld > 10 * found[1].kld
    assert [stage for stage, done, _ in reports if not done] == ["Running the base", "Evaluating", "Evaluating file 2"]

    common = "--base", saved("llama"), "--text", text, *FLAGS
    alone = [json.loads(succeed("eval", path, *common, "--json").stdout) for path in paths]
    assert json.loads(succeed("eval", *paths, *common, "--json").stdout) == alone
    _, *rows, reading = succeed("eval", *paths, *common).stdout.splitlines()
    assert [row.split()[:2] for row in rows] == [[str(p), f"{f.kld:.5f}"] for p, f in zip(paths, found, strict=True)]
    assert "lower is closer" in reading


def test_a_file_that_does_not_fit_is_refused_before_any_is_run(saved, text, tmp_path):
    paths = [ggufsmith.convert_model(saved(name), tmp_path / f"{name}.gguf").path for name in ("llama", "gpt2")]
    with pytest.raises(ggufsmith.FormatError, match=r"gpt2\.gguf: not a llama model"):
        ggufsmith.evaluate_models(paths, saved("llama"), text, context=64, progress=lambda *_: pytest.fail("it ran"))


def test_nan_is_blamed_on_the_file_that_has_it(saved, text, tmp_path):
    sound = ggufsmith.convert_model(saved("llama"), tmp_path / "sound.gguf", "F32").path
    for tensor in gguf.GGUFReader(damaged := shutil.copy(sound, tmp_path / "damaged.gguf"), "r+").tensors:
        tensor.data[...] *= np.nan if tensor.name == "blk.1.ffn_up.weight" else 1
    assert "damaged.gguf: layer 1" in refusal("eval", sound, damaged, "--base", sound, "--text", text, *FLAGS)


@pytest.mark.parametrize(("other", "cause"), [("gpt2", "not a gpt2 model"), ("mixtral", "is (256, 256) here")])
def test_the_wrong_base_is_refused(other, cause, saved, text, tmp_path):
    path = ggufsmith.convert_model(saved("llama"), tmp_path).path
    assert cause in refusal("eval", path, "--base", saved(other), "--text", text, *FLAGS)


def test_an_importance_matrix_of_latent_attention_serves_the_types_that_need_one(saved, text, tmp_path):
    matrix = ggufsmith.compute_imatrix(saved("deepseek v3"), text, tmp_path / "i.gguf", chunks=4, context=64).path
    assert {"blk.0.attn_k_b.weight.in_sum2", "blk.0.attn_v_b.weight.in_sum2"} <= entries(matrix).keys()
    said = succeed("convert", saved("deepseek v3"), "-t", "IQ2_XXS", "--imatrix", matrix, "-o", tmp_path).stderr
    assert "no entry" not in said


def test_several_texts_share_the_chunks(saved, text, unseen, tmp_path):
    def measured(name, chunks, *texts):
        flags = [word for path in texts for word in ("--text", path)]
        succeed("imatrix", saved("llama"), *flags, "--chunks", chunks, "--context", 64, "-o", tmp_path / name)
        return entries(tmp_path / name)

    first, second, both = measured("a", 2, text), measured("b", 2, unseen), measured("c", 4, text, unseen)
    for key, values in both.items():
        assert values == pytest.approx(first[key] + second[key], rel=1e-4), key


def test_a_model_that_needs_another_tokenizer_is_measured_with_it(saved, text, tmp_path):
    bare = shutil.copytree(saved("llama"), tmp_path / "bare", ignore=shutil.ignore_patterns("tokenizer*"))
    extra = "--tokenizer", saved("llama"), "--pre-tokenizer", "gpt-2", "--text", text, *FLAGS
    path = ggufsmith.convert_model(bare, tmp_path, "F32", tokenizer=saved("llama"), pre_tokenizer="gpt-2").path
    succeed("imatrix", bare, *extra, "-o", tmp_path / "i.gguf")
    assert json.loads(succeed("eval", path, "--base", bare, *extra, "--json").stdout)["top1"] == 1


def test_a_merged_adapter_is_measured_as_merged(saved, text, tmp_path):
    (adapter := tmp_path / "adapter").mkdir()
    write_json(adapter / "adapter_config.json", {"peft_type": "LORA", "r": 2, "lora_alpha": 200})
    stem = "base_model.model.model.layers.0.mlp.down_proj.lora_"
    rows, columns = load_file(saved("llama") / "model.safetensors")["model.layers.0.mlp.down_proj.weight"].shape
    factors = seeded({stem + "A.weight": (2, columns), stem + "B.weight": (rows, 2)})
    save_file(factors, adapter / "adapter_model.safetensors")
    path = ggufsmith.convert_model(saved("llama"), tmp_path, "F32", lora=adapter).path
    losses, matrices = [], []
    for flags in ((), ("--lora", adapter)):
        common = saved("llama"), "--text", text, *FLAGS, *flags
        losses.append(json.loads(succeed("eval", path, "--base", *common, "--json").stdout)["kld"])
        succeed("imatrix", *common, "-o", tmp_path / "i.gguf")
        matrices.append(entries(tmp_path / "i.gguf")["blk.1.attn_q.weight.in_sum2"])
    assert losses[0] > 1e-3 > 1e-6 > losses[1]
    assert llama.relative_error(*matrices) > 1e-2


def test_eval_says_when_a_file_has_other_settings_than_its_base(saved, text, tmp_path):
    path = ggufsmith.convert_model(saved("llama"), tmp_path / "m.gguf", "F32").path
    ggufsmith.edit_model(path, set={"llama.rope.freq_base": 5.0})
    with pytest.warns(ggufsmith.GGUFSmithWarning, match=r"its own differ: llama\.rope\.freq_base;"):
        ggufsmith.evaluate_model(path, saved("llama"), text, chunks=1, context=16)
