"""`--fit`, and the estimate of working memory under it, against the buffers that llama.cpp reports."""

import json
import re

import pytest

import ggufsmith
from support import cli, llama
from support.checkpoints import save_llama
from support.hollow import KV_HEADS, build, keys_of
from support.projector_cases import CASES
from support.projectors import save_image

WIDE = {"embedding_length": 512, "block_count": 4, "attention.head_count": 8, "feed_forward_length": 1792}
MOE = {"expert_count": 8, "expert_used_count": 8, "expert_feed_forward_length": 192}


def reported(loader, path, context, kinds="model|KV|RS|compute|output"):
    loader.allocated(path, context)
    return 2**20 * sum(map(float, re.findall(rf"(?:{kinds}) buffer size = *([\d.]+) MiB", loader.log)))


@pytest.mark.parametrize(
    ("architecture", "keys"),
    [
        ("llama", {}),
        ("gemma3", {}),
        ("gemma4", {"block_count": 8}),
        ("gpt2", {KV_HEADS: 8}),
        ("qwen3moe", MOE),
        ("gpt-oss", MOE),
        ("deepseek32", {}),
        ("qwen35", {}),
        ("mamba2", {"ssm.inner_size": 1024, "feed_forward_length": 0}),
        ("grok", {"feed_forward_length": 256}),
    ],
)
# With few tokens a layer is the fullest moment, and with many the logits are.
@pytest.mark.parametrize(("tokens", "margin"), [(96, 1.8), (16_000, 1.25)])
def test_working_memory_is_no_less_than_llama_cpp_s(architecture, keys, tokens, margin, loader, tmp_path):
    build(
        loader, path := tmp_path / "a.gguf", architecture, keys_of(architecture) | WIDE | keys | {"vocab_size": tokens}
    )
    for context in (100, 4096, 32768):
        theirs = reported(loader, path, context, "compute|output")
        mask = 2 * 512 * context  # whose place the logits may or may not take
        assert theirs <= ggufsmith.inspect_model(path, context=context).memory.working < margin * theirs + mask


@pytest.mark.parametrize("tied", [False, True])
def test_a_budget_is_nearly_filled_and_never_exceeded(tied, loader, tmp_path, out):
    sizes = {"num_hidden_layers": 24, "vocab_size": 4096, "max_position_embeddings": 4096, "intermediate_size": 512}
    checkpoint = save_llama(tmp_path / "model", tie_word_embeddings=tied, **sizes)
    result = ggufsmith.convert_model(checkpoint, out, fit=["46M", "48M", "51M"], fit_context=2048)
    for budget, output in zip((46e6, 48e6, 51e6), result.outputs, strict=True):
        assert 0.9 * budget < reported(loader, output.path, 2048) <= output.memory.needed <= budget
        assert output.memory == ggufsmith.inspect_model(output.path, context=2048).memory


def test_a_tied_embedding_that_is_repacked_counts_twice(loader, tmp_path):
    checkpoint = save_llama(tmp_path / "model", tie_word_embeddings=True, vocab_size=32_000)
    path = ggufsmith.convert_model(checkpoint, tmp_path, "Q4_0", pure=True).path
    assert reported(loader, path, 256) <= ggufsmith.inspect_model(path, context=256).memory.needed


@pytest.mark.filterwarnings("ignore::ggufsmith.GGUFSmithWarning")
@pytest.mark.parametrize("name", ["gemma 3", "qwen2.5 vl"])
def test_a_projector_shares_the_budget(name, tmp_path):
    case = CASES[name]
    folder = case.save(case.build(), tmp_path / "model")
    ample = ggufsmith.convert_model(folder, fit="10G", mmproj=True, dry_run=True)
    budget = sum(output.memory.needed for output in ample.outputs) - 1
    text, projector = ggufsmith.convert_model(folder, tmp_path / "m.gguf", fit=budget, mmproj=True).outputs
    assert text.size < ample.outputs[0].size
    save_image(case.image, image := tmp_path / "image.ppm")
    words = "-m", text.path, "--mmproj", projector.path, "--image", image, "-p", "What?", "--chat-template", "chatml"
    log = llama.run("llama-mtmd-cli", *words, "-n", 1, "-t", 1, "-c", 256, "-v", until="warmup with image")
    *_, compute = re.findall(r"compute buffer size = *([\d.]+) MiB", log)
    assert 2**20 * float(compute) <= projector.memory.working < 2.5 * 2**20 * float(compute)


def test_nothing_finer_than_q8_0_is_chosen(checkpoint, out):
    (output,) = json.loads(cli.succeed("convert", checkpoint, "-o", out, "--fit", "8GiB", "--json").stdout)["outputs"]
    assert {tensor["type"] for tensor in output["tensors"] if len(tensor["shape"]) > 1} == {"Q8_0"}
    assert output["paths"][0].endswith("-fit-8.589934592GB.gguf")
    assert output["memory"]["context"] == 256  # all that the model has


def test_a_budget_out_of_reach_names_the_least(checkpoint, out):
    (least,) = re.findall(r"can need is (\d+)", cli.refusal("convert", checkpoint, "--fit", "1M", "-o", out))
    assert "with `--ctx-size 256`" in cli.succeed("convert", checkpoint, "--fit", least, "-o", out).stdout
    cli.refusal("convert", checkpoint, "--fit", int(least) - 1, "-o", out)


@pytest.mark.parametrize(
    "words", [["--fit-context", 8], ["--fit", "1G", "--fit-context", 0], ["--fit", "1G", "--context", 8]]
)
def test_a_context_that_would_be_misread_is_refused(checkpoint, words):
    assert "--fit-context" in cli.refusal("convert", checkpoint, *words, status=2)
