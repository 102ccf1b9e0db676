"""Adapters saved by PEFT, run in llama.cpp: merged, and as files of their own."""

import shutil

import pytest

import ggufsmith
from support import llama, needs, tiny_models
from support.cli import refusal

pytestmark = pytest.mark.filterwarnings("ignore:::peft")

PROMPT = "The quick brown fox jumps over the lazy dog."
TIED = {"tie_word_embeddings": True}
QWEN = {"num_experts": 4, "num_experts_per_tok": 2, "moe_intermediate_size": 64, "shared_expert_intermediate_size": 96}
PATTERNS = {
    "target_modules": "all-linear",
    "rank_pattern": {"q_proj": 2, "layers.1.mlp.up_proj": 7},
    "alpha_pattern": {r"^model\.layers\.0\..*_proj": 3, "v_proj": 20},
}
EXPERTS = {"target_modules": ["q_proj"], "target_parameters": ["gate.weight", "gate_up_proj", "experts.down_proj"]}
ENDS = {"target_modules": ["embed_tokens", "lm_head", "k_proj"]}
CONV1D = {"target_modules": ["c_attn", "c_proj"], "fan_in_fan_out": True}

# The model, the adapter, and why it cannot stand alone.
CASES = {
    "patterns": ("llama", {}, PATTERNS, None),
    "rank-stabilized": ("llama", {}, PATTERNS | {"use_rslora": True}, None),
    "embeddings and head": ("llama", {}, ENDS, None),
    "transposed": ("gpt2", {}, CONV1D, None),
    "experts": ("qwen2_moe", QWEN, EXPERTS, None),
    "tied embeddings": ("llama", TIED, {"target_modules": ["embed_tokens"]}, "ties together"),
    "tied head": ("llama", TIED, {"target_modules": ["lm_head"]}, "ties together"),
    "kept tied": ("llama", TIED, {"target_modules": ["embed_tokens"], "ensure_weight_tying": True}, "ties together"),
    "c9 whole head": ("llama", {}, {"modules_to_save": ["lm_head", "norm"]}, "holds all of"),
    "c9 whole tied embeddings": ("llama", TIED, {"modules_to_save": ["embed_tokens"]}, "holds all of"),
    "c9 whole, kept tied": (
        "llama",
        TIED,
        {"modules_to_save": ["embed_tokens"], "ensure_weight_tying": True},
        "all of",
    ),
    "biases": ("llama", {"attention_bias": True}, {"bias": "all"}, "holds all of"),
    "DoRA": ("llama", {}, {"target_modules": "all-linear", "use_dora": True}, "DoRA"),
    "DoRA, transposed": ("gpt2", {}, CONV1D | {"use_dora": True}, "DoRA"),
}


def train(model, folder, **settings):
    """Moves every trainable weight, and saves the adapter."""
    torch, peft = needs.module("torch"), needs.module("peft")
    adapted = peft.get_peft_model(model, peft.LoraConfig(**{"r": 4, "lora_alpha": 6} | settings)).eval()
    with torch.no_grad():
        for parameter in adapted.parameters():
            if parameter.requires_grad:
                parameter.add_(0.05 * torch.randn_like(parameter))
    adapted.save_pretrained(folder)
    return adapted


def assert_runs_as(adapted, model, *arguments, tolerance=1e-4):
    tokens, logits = llama.logits(model, PROMPT, *arguments)
    assert llama.relative_error(logits, tiny_models.logits(adapted, tokens)) < tolerance
    with adapted.disable_adapter():
        assert llama.relative_error(logits, tiny_models.logits(adapted, tokens)) > 0.05


@pytest.mark.parametrize("case", CASES)
def test_logits_match_peft(tmp_path, case):
    model_type, sizes, settings, obstacle = CASES[case]
    model = tiny_models.build(model_type, **sizes)
    base, adapter = tiny_models.save(model, tmp_path / "base"), tmp_path / "adapter"
    adapted = train(model, adapter, **settings)
    tolerance = 2e-3 if model_type == "gpt2" else 1e-4

    merged = ggufsmith.convert_model(base, tmp_path / "merged.gguf", "F32", lora=adapter).path
    assert_runs_as(adapted, merged, tolerance=tolerance)
    if obstacle:
        line = refusal("convert", adapter, "--base", base, "-o", tmp_path / "adapter.gguf")
        assert obstacle in line
        assert "--lora" in line
    else:
        plain = ggufsmith.convert_model(base, tmp_path / "base.gguf", "F32").path
        alone = ggufsmith.convert_model(adapter, tmp_path / "adapter.gguf", "F32", base=base).path
        assert_runs_as(adapted, plain, "--lora", alone, tolerance=tolerance)


def test_experts_that_are_stored_stacked(tmp_path):
    model = tiny_models.build("qwen2_moe", **QWEN)
    base = tiny_models.save(model, tmp_path / "base", save_original_format=False)
    adapted = train(model, tmp_path / "adapter", **EXPERTS)
    merged = ggufsmith.convert_model(base, tmp_path / "merged.gguf", "F32", lora=tmp_path / "adapter").path
    alone = ggufsmith.convert_model(tmp_path / "adapter", tmp_path / "adapter.gguf", "F32", base=base).path
    assert_runs_as(adapted, merged)
    assert_runs_as(adapted, ggufsmith.convert_model(base, tmp_path / "base.gguf", "F32").path, "--lora", alone)


@pytest.mark.parametrize("sizes", [{}, TIED])
def test_an_extended_vocabulary_comes_with_the_adapters_tokenizer(tmp_path, sizes):
    model = tiny_models.build("llama", **sizes)
    base, adapter = tiny_models.save(model, tmp_path / "base"), tmp_path / "adapter"
    tokenizer = needs.module("tokenizers").Tokenizer.from_file(str(base / "tokenizer.json"))
    tokenizer.add_tokens([*(f"<{number}>" for number in range(330 - tokenizer.get_vocab_size())), "brown"])
    model.resize_token_embeddings(tokenizer.get_vocab_size(), mean_resizing=False)
    adapted = train(model, adapter, **ENDS)
    shutil.copy(base / "tokenizer_config.json", adapter)
    tokenizer.save(str(adapter / "tokenizer.json"))

    merged = ggufsmith.convert_model(base, tmp_path / "merged.gguf", "F32", lora=adapter).path
    assert 330 in llama.logits(merged, PROMPT)[0]
    assert_runs_as(adapted, merged)
    assert "holds all of" in refusal("convert", adapter, "--base", base, "-o", tmp_path / "adapter.gguf")
