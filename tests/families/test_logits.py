"""Each family against transformers, with llama.cpp as the judge. A new family adds a row to `CASES`."""

import numpy as np
import pytest

import ggufsmith
from support import llama, needs, tiny_models
from support.checkpoints import stored_tensors

PROMPT = "The quick brown fox jumps over the lazy dog, 1234 times."

LLAMA3 = {"rope_type": "llama3", "factor": 8.0, "low_freq_factor": 1.0, "high_freq_factor": 4.0}
STRETCHED = {"rope_theta": 5000.0, "factor": 4.0, "original_max_position_embeddings": 64}
GRANITE = {
    "embedding_multiplier": 3.0,
    "attention_multiplier": 0.1,
    "residual_multiplier": 0.5,
    "logits_scaling": 2.0,
    "num_local_experts": 4,
}
QWEN_EXPERTS = {"num_experts": 4, "num_experts_per_tok": 2, "moe_intermediate_size": 64}

CASES = {
    "gpt2": ("gpt2", {}),
    "llama": ("llama", {}),
    "llama, tied": ("llama", {"tie_word_embeddings": True}),
    "llama, biases and narrow heads": ("llama", {"attention_bias": True, "mlp_bias": True, "head_dim": 32}),
    "llama 3": ("llama", {"rope_parameters": STRETCHED | LLAMA3}),
    "llama, linear RoPE": ("llama", {"rope_parameters": {"rope_type": "linear", "factor": 2.0}}),
    "llama, YaRN": ("llama", {"rope_parameters": STRETCHED | {"rope_type": "yarn", "attention_factor": 1.3}}),
    "granite moe": ("granitemoe", GRANITE),
    "granite moe, shared": ("granitemoeshared", GRANITE | {"shared_intermediate_size": 96}),
    "qwen2 moe": ("qwen2_moe", QWEN_EXPERTS | {"shared_expert_intermediate_size": 96}),
    "qwen2 moe, tied": (
        "qwen2_moe",
        QWEN_EXPERTS | {"shared_expert_intermediate_size": 96, "tie_word_embeddings": True},
    ),
}


def tolerance(model):
    return 2e-3 if model.config.model_type == "gpt2" else 1e-4


@pytest.fixture(scope="module", params=CASES)
def case(request, tmp_path_factory):
    model_type, settings = CASES[request.param]
    model = tiny_models.build(model_type, **settings)
    return model, tiny_models.save(model, tmp_path_factory.mktemp("checkpoint"))


def test_f32_gives_the_logits_of_transformers(case, tmp_path):
    model, folder = case
    tokens, logits = llama.logits(ggufsmith.convert_model(folder, tmp_path, "F32").path, PROMPT)
    assert llama.relative_error(logits, tiny_models.logits(model, tokens)) < tolerance(model)


def test_q4_k_m_runs(case, tmp_path):
    model, folder = case
    tokens, logits = llama.logits(ggufsmith.convert_model(folder, tmp_path).path, PROMPT)
    assert np.corrcoef(logits, tiny_models.logits(model, tokens))[0, 1] > 0.7


def test_c5_fused_and_separate_weights_give_the_same_tensors(case, tmp_path):
    model, folder = case
    fused = tiny_models.save(model, tmp_path / "fused", save_original_format=False, max_shard_size="1MB")
    paths = [
        ggufsmith.convert_model(source, tmp_path / f"{n}.gguf", "F32").path for n, source in enumerate((folder, fused))
    ]
    assert stored_tensors(paths[0]) == stored_tensors(paths[1])


@pytest.mark.parametrize("name", [needs.SMOLLM, "openai-community/gpt2"])
def test_published_checkpoint(name, tmp_path):
    folder = needs.hub_model(name)
    transformers = needs.module("transformers")
    tokens, logits = llama.logits(ggufsmith.convert_model(folder, tmp_path, "F32").path, PROMPT)
    assert tokens == transformers.AutoTokenizer.from_pretrained(folder)(PROMPT).input_ids
    model = transformers.AutoModelForCausalLM.from_pretrained(folder, dtype="float32")
    assert llama.relative_error(logits, tiny_models.logits(model, tokens)) < tolerance(model)
