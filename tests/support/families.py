"""Tiny models of every family, with settings that bring out its features. A new family adds a row to `CASES`."""

from typing import NamedTuple

from . import llama, tiny_models

PROMPT = "The quick brown fox jumps over the lazy dog, 1234 times."
EXACT = 1e-4
GELU_TABLE = 2e-3  # llama.cpp looks GELU up in a table of 16-bit floats
RUN_NOTICES = (
    "n_ctx_train",  # the runner's context is not the model's
    "FA is not enabled",  # by the runner, since it would round
    "setting new yarn_attn_factor",  # said of every DeepSeek with YaRN
)


class Case(NamedTuple):
    model_type: str
    settings: dict
    tolerance: float = EXACT
    warning: str | None = None
    """Part of the one warning that converting it gives."""
    load_warning: str | None = None
    """Part of the one warning that llama.cpp gives of any faithful file of this model."""

    def build(self):
        return tiny_models.build(self.model_type, **self.settings)

    def save(self, folder):
        return tiny_models.save(self.build(), folder)

    @property
    def config(self):
        """Enough of a config.json to convert, made without transformers."""
        text = self.settings.get("text_config", self.settings)
        return {"model_type": self.model_type} | tiny_models.SIZES | text

    def evaluate(self, path, **options):
        """The prompt in llama.cpp. Its values should be those of `tiny_models.outputs`."""
        return llama.evaluate(path, PROMPT, embeddings=self.model_type in tiny_models.ENCODERS, **options)


def worst_error(run, model):
    """Over the positions of a run in llama.cpp, against transformers' model."""
    return llama.row_errors(run.values, tiny_models.outputs(model, run.tokens)).max()


def run_faults(run):
    """The warnings of a run, less those that say nothing against the file."""
    return [line for line in run.run_warnings if not any(notice in line for notice in RUN_NOTICES)]


def rope(rope_type, **settings):
    stretched = {"rope_theta": 5000.0, "factor": 4.0, "original_max_position_embeddings": 64}
    return {"rope_parameters": {"rope_type": rope_type} | stretched | settings}


def longrope(pairs, original):
    """Where the prompt and llama.cpp's context of 256 fall on the same side of `original`."""
    factors = {"long_factor": [2.0 + n for n in range(pairs)], "short_factor": [1 + n / 8 for n in range(pairs)]}
    sizes = {"original_max_position_embeddings": original}
    return sizes | rope("longrope", **factors, **sizes) | {"max_position_embeddings": 4 * original}


TIED = {"tie_word_embeddings": True}
LINEAR = {"rope_type": "linear", "factor": 2.0}
LLAMA3 = {"low_freq_factor": 1.0, "high_freq_factor": 4.0}
GRANITE = {"embedding_multiplier": 3.0, "attention_multiplier": 0.1, "residual_multiplier": 0.5, "logits_scaling": 2.0}
LOCAL_EXPERTS = {"num_local_experts": 4, "num_experts_per_tok": 2}
EXPERTS = {"num_experts": 4, "num_experts_per_tok": 2, "moe_intermediate_size": 64}
SHARED = EXPERTS | {"shared_expert_intermediate_size": 96}
GROUPED = {"n_routed_experts": 8, "num_experts_per_tok": 3, "moe_intermediate_size": 64, "first_k_dense_replace": 1}
GROUPED |= {"n_shared_experts": 2, "routed_scaling_factor": 1.5, "num_hidden_layers": 3}
GROUPS = {"n_group": 4, "topk_group": 2}
LATENT = {
    "kv_lora_rank": 64,
    "qk_nope_head_dim": 32,
    "qk_rope_head_dim": 16,
    "v_head_dim": 48,
    "num_key_value_heads": 4,
}
DELTA = {"linear_num_key_heads": 2, "linear_num_value_heads": 6, "linear_key_head_dim": 32, "linear_value_head_dim": 32}
DELTA |= {"head_dim": 64, "num_hidden_layers": 3, "full_attention_interval": 2}
WINDOWS = {"head_dim": 32, "sliding_window": 5}
THIRDS = {"num_hidden_layers": 3, "layer_types": ["sliding_attention", "sliding_attention", "full_attention"]}
GEMMA2 = WINDOWS | {"query_pre_attn_scalar": 32, "attn_logit_softcapping": 2.0, "final_logit_softcapping": 3.0}
GEMMA3 = WINDOWS | THIRDS | {"query_pre_attn_scalar": 32}
GEMMA3_ROPE = {"full_attention": LINEAR | {"rope_theta": 5e4}, "sliding_attention": {"rope_theta": 300.0}}
GEMMA4 = WINDOWS | {"global_head_dim": 64, "vocab_size_per_layer_input": 320, "hidden_size_per_layer_input": 32}
GEMMA4_SHARED = {"num_hidden_layers": 4, "layer_types": ["sliding_attention", "full_attention"] * 2}
GEMMA4_SHARED |= {"num_kv_shared_layers": 2, "use_double_wide_mlp": True, "final_logit_softcapping": 3.0}
GEMMA4_EXPERTS = {"enable_moe_block": True, "num_experts": 4, "top_k_experts": 2, "moe_intermediate_size": 64}
GEMMA4_EXPERTS |= {"attention_k_eq_v": True, "num_global_key_value_heads": 1, "hidden_size_per_layer_input": 0}
CONVOLUTIONS = {"num_hidden_layers": 3, "layer_types": ["conv", "full_attention", "conv"]}
MINISTRAL3 = rope("yarn", mscale=1.0, mscale_all_dim=1.0, llama_4_scaling_beta=0.3, original_max_position_embeddings=8)
GPT_OSS = WINDOWS | LOCAL_EXPERTS | {"intermediate_size": 96}
VISION = {"hidden_size": 32, "intermediate_size": 32, "num_hidden_layers": 1, "num_attention_heads": 2}
QWEN_VISION = {"depth": 1, "hidden_size": 32, "intermediate_size": 32, "num_heads": 2, "out_hidden_size": 256}


def multimodal(model_type, text, vision=VISION, tolerance=EXACT):
    return Case(model_type, {"text_config": text, "vision_config": vision}, tolerance, "only the text model")


CASES = {
    "bert": Case("bert", {}, GELU_TABLE),
    "deepseek v2": Case(
        "deepseek_v2", LATENT | GROUPED | {"q_lora_rank": None} | rope("yarn", mscale=0.7, mscale_all_dim=0.7)
    ),
    "deepseek v3": Case(
        "deepseek_v3", LATENT | GROUPED | GROUPS | {"q_lora_rank": 96} | rope("yarn", mscale=1.0, mscale_all_dim=1.0)
    ),
    "deepseek v3, one group": Case(
        "deepseek_v3", LATENT | GROUPED | {"q_lora_rank": None, "n_group": 1, "topk_group": 1, "norm_topk_prob": False}
    ),
    "gemma 2": Case("gemma2", GEMMA2, GELU_TABLE),
    "gemma 2, own scale and pattern": Case("gemma2", GEMMA2 | THIRDS | {"query_pre_attn_scalar": 50}, GELU_TABLE),
    "gemma 3": Case("gemma3_text", GEMMA3 | {"rope_parameters": GEMMA3_ROPE}, GELU_TABLE),
    "gemma 3, own scale, no window": Case(
        "gemma3_text", {"head_dim": 32, "sliding_window_pattern": 1, "final_logit_softcapping": 3.0}, GELU_TABLE
    ),
    "gemma 3, multimodal": multimodal("gemma3", GEMMA3, tolerance=GELU_TABLE),
    "gemma 4, shared keys": Case("gemma4_text", GEMMA4 | GEMMA4_SHARED, GELU_TABLE),
    "gemma 4, experts": Case("gemma4_text", GEMMA4 | THIRDS | GEMMA4_EXPERTS, GELU_TABLE),
    "gemma 4, multimodal": multimodal("gemma4", GEMMA4 | {"pad_token_id": 0}, tolerance=GELU_TABLE),
    "glm 4": Case("glm4", {"head_dim": 32}),
    "glm 4 moe": Case("glm4_moe", GROUPED | GROUPS | {"head_dim": 32, "attention_bias": True, "use_qk_norm": True}),
    "gpt2": Case("gpt2", {"n_inner": 512}, GELU_TABLE),
    "gpt-oss": Case("gpt_oss", GPT_OSS | rope("yarn")),
    "granite": Case("granite", GRANITE),
    "granite moe": Case("granitemoe", GRANITE | LOCAL_EXPERTS),
    "granite moe, shared": Case("granitemoeshared", GRANITE | LOCAL_EXPERTS | {"shared_intermediate_size": 96}),
    "lfm2": Case("lfm2", CONVOLUTIONS | {"intermediate_size": 600}),
    "lfm2, multimodal": multimodal("lfm2_vl", CONVOLUTIONS),
    "lfm2 moe": Case("lfm2_moe", CONVOLUTIONS | EXPERTS | {"num_dense_layers": 1}),
    "lfm2 moe, no bias": Case("lfm2_moe", CONVOLUTIONS | EXPERTS | {"num_dense_layers": 0, "use_expert_bias": False}),
    "llama": Case("llama", TIED | {"rope_parameters": LINEAR}),
    "llama, biases and narrow heads": Case("llama", {"attention_bias": True, "mlp_bias": True, "head_dim": 32}),
    "llama 3": Case("llama", rope("llama3", **LLAMA3)),
    "llama, YaRN": Case("llama", rope("yarn", attention_factor=1.3)),
    "llama, LongRoPE": Case("llama", longrope(32, 8), warning="long factors"),
    "mamba 2": Case("mamba2", {"num_heads": 8, "n_groups": 2, "state_size": 16, "chunk_size": 16}),
    "mistral": Case("mistral", {"head_dim": 32, "sliding_window": 100}, warning="past 100 tokens"),
    "mistral 3": Case("ministral3", MINISTRAL3 | {"max_position_embeddings": 32}),
    "mistral 3, multimodal": multimodal("mistral3", {"model_type": "mistral", "sliding_window": None}),
    "mixtral": Case("mixtral", LOCAL_EXPERTS),
    "olmo 2": Case("olmo2", {}),
    "olmoe": Case("olmoe", {"num_experts": 4, "num_experts_per_tok": 2, "num_key_value_heads": 4}),
    "phi 3, long": Case("phi3", longrope(32, 8), warning="long factors"),
    "phi 4, short and partial": Case(
        "phi3", TIED | longrope(24, 256) | {"partial_rotary_factor": 0.75}, warning="long factors"
    ),
    "qwen2": Case("qwen2", TIED | rope("yarn")),
    "qwen2 moe": Case("qwen2_moe", SHARED),
    "qwen2 moe, tied": Case("qwen2_moe", SHARED | TIED),
    "qwen3": Case("qwen3", {"head_dim": 32}),
    "qwen3 moe": Case("qwen3_moe", EXPERTS | {"head_dim": 32, "norm_topk_prob": True}),
    "qwen3 next": Case("qwen3_next", DELTA | SHARED),
    "qwen3.5": Case("qwen3_5_text", DELTA),
    "qwen3.5 moe": Case("qwen3_5_moe_text", DELTA | SHARED),
    "qwen3.5, multimodal": multimodal("qwen3_5", DELTA, QWEN_VISION),
    "qwen3.5 moe, multimodal": multimodal("qwen3_5_moe", DELTA | SHARED, QWEN_VISION),
    "smollm3": Case("smollm3", {"num_hidden_layers": 5}),
    "xlm-roberta": Case(
        "xlm-roberta", {"pad_token_id": 1, "type_vocab_size": 1}, GELU_TABLE, load_warning="missing newline token"
    ),
}
