"""`imatrix` against llama-imatrix, and `eval` against llama-perplexity."""

import json
import re

import gguf
import numpy as np
import pytest

import ggufsmith
from support import llama, needs
from support.cli import refusal, succeed

pytestmark = pytest.mark.filterwarnings("ignore::ggufsmith.GGUFSmithWarning")

FLAGS = "--chunks", 4, "--context", 64
EXACTLY = "-ctk", "f32", "-ctv", "f32", "-fa", "off", "-t", 1


def entries(path):
    return {tensor.name: np.array(tensor.data).ravel() for tensor in gguf.GGUFReader(path).tensors}


@pytest.mark.parametrize("name", ["llama", "gpt2", "qwen2 moe", "qwen3.5"])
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
    # llama-imatrix also measures routers, which are never quantized.
    assert ours.keys() == {key for key in theirs if "ffn_gate_inp" not in key}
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
    said = llama.run("llama-perplexity", "-m", small, *common, "--kl-divergence")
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


@pytest.mark.parametrize(("other", "cause"), [("gpt2", "not a gpt2 model"), ("mixtral", "is (256, 256) here")])
def test_the_wrong_base_is_refused(other, cause, saved, text, tmp_path):
    path = ggufsmith.convert_model(saved("llama"), tmp_path).path
    assert cause in refusal("eval", path, "--base", saved(other), "--text", text, *FLAGS)
