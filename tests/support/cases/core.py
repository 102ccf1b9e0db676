"""Llama, Qwen, Gemma, DeepSeek and the other families that most settings are tested on."""

from ..families import (
    CONVOLUTIONS,
    DELTA,
    EXPERTS,
    GELU_TABLE,
    GEMMA2,
    GEMMA3,
    GEMMA3_ROPE,
    GEMMA4,
    GEMMA4_EXPERTS,
    GEMMA4_SHARED,
    GPT_OSS,
    GRANITE,
    GROUPED,
    GROUPS,
    LATENT,
    LINEAR,
    LLAMA3,
    LOCAL_EXPERTS,
    MINISTRAL3,
    QWEN_VISION,
    SHARED,
    THIRDS,
    TIED,
    Case,
    longrope,
    multimodal,
    rope,
)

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
