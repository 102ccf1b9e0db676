"""The text models of 2025 and later that are not among the core families."""

from ..families import (
    GELU_TABLE,
    GRANITE,
    GROUPED,
    GROUPS,
    LATENT,
    LLAMA3,
    LOCAL_EXPERTS,
    QWEN_VISION,
    THIRDS,
    VISION,
    Case,
    multimodal,
    rope,
)

YARN = {"mscale": 1.0, "mscale_all_dim": 1.0}
PUBLISHED_LLAMA3 = LLAMA3 | {"original_max_position_embeddings": 8192}
MLA = LATENT | GROUPED | {"q_lora_rank": 96, "num_hidden_layers": 2, "n_group": 1, "topk_group": 1}
MISTRAL4 = MLA | GROUPS | rope("yarn", **YARN, llama_4_scaling_beta=0.3, original_max_position_embeddings=8)
INDEXED = MLA | {"index_topk": 6, "index_head_dim": 64, "index_n_heads": 32}
KDA = {"linear_num_heads": 4, "linear_head_dim": 32, "layer_types": ["linear_attention", "full_attention"]}
KDA |= {"num_local_experts": 4, "num_experts_per_tok": 2, "moe_intermediate_size": 64}
OLMO3_ROPE = {"full_attention": rope("yarn")["rope_parameters"], "sliding_attention": {"rope_theta": 5000.0}}
ALPHA = {"head_dim": 32, "rope_parameters": {"rope_type": "dynamic", "alpha": 50.0, "factor": 1.0, "rope_theta": 100.0}}
MAMBA = {"mamba_n_heads": 8, "mamba_n_groups": 2, "mamba_d_state": 16, "mamba_chunk_size": 16}
GRANITE4 = GRANITE | MAMBA | {"shared_intermediate_size": 96}
FALCON_H1 = MAMBA | {"mamba_d_ssm": 256, "mamba_rms_norm": True, "mamba_norm_before_gate": False, "head_dim": 32}
FALCON_H1 |= {"embedding_multiplier": 3.0, "lm_head_multiplier": 0.7, "tie_word_embeddings": True}
FALCON_H1 |= {"attention_in_multiplier": 1.2, "attention_out_multiplier": 0.6, "key_multiplier": 0.4}
FALCON_H1 |= {"ssm_in_multiplier": 0.8, "ssm_out_multiplier": 0.3, "ssm_multipliers": [0.5, 0.7, 0.9, 1.1, 1.3]}
FALCON_H1 |= {"mlp_multipliers": [0.75, 0.45]}
NEMOTRON = {"mamba_num_heads": 8, "mamba_head_dim": 32, "n_groups": 2, "ssm_state_size": 16, "chunk_size": 16}
NEMOTRON |= {"head_dim": 32, "num_hidden_layers": 3}
NEMOTRON_EXPERTS = GROUPS | {"moe_intermediate_size": 64, "moe_shared_expert_intermediate_size": 96}
NEMOTRON_EXPERTS |= {"moe_latent_size": 128, "routed_scaling_factor": 1.5, "hybrid_override_pattern": "ME*"}
LLAMA4 = {"head_dim": 32, "num_hidden_layers": 4, "interleave_moe_layer_step": 2, "intermediate_size": 64}
LLAMA4 |= {"intermediate_size_mlp": 96} | LOCAL_EXPERTS | rope("llama3", **PUBLISHED_LLAMA3 | {"high_freq_factor": 1.0})
# Only in a wide MLP does it not matter which variance the sparsity is taken from.
GEMMA3N = {"hidden_size": 32, "intermediate_size": 8192, "head_dim": 32, "sliding_window": 5}
GEMMA3N |= {"vocab_size_per_layer_input": 100, "num_kv_shared_layers": 0, "activation_sparsity_pattern": [0.95] * 2}
GEMMA3N |= {"layer_types": ["sliding_attention", "full_attention"]}
V4 = {"num_hidden_layers": 3, "compress_ratios": [0, 4, 128], "num_hash_layers": 1, "num_key_value_heads": 1}
V4 |= {"head_dim": 32, "qk_rope_head_dim": 16, "q_lora_rank": 96, "o_groups": 2, "o_lora_rank": 32, "sliding_window": 8}
V4 |= {"index_topk": 4, "index_head_dim": 64, "index_n_heads": 32, "swiglu_limit": 1.5, "compress_rope_theta": 700.0}
V4 |= {"n_routed_experts": 4, "num_experts_per_tok": 2, "moe_intermediate_size": 64, "intermediate_size": 64}
SPARSE = {"num_experts": 4, "num_experts_per_tok": 2, "num_shared_experts": 2, "head_dim": 32}
COHERE2_MOE = SPARSE | {"intermediate_size": 64, "prefix_dense_intermediate_size": 96, "sliding_window": 5}
COHERE2_MOE |= {"num_hidden_layers": 3, "first_k_dense_replace": 1, "sliding_window_pattern": 2}
COHERE2_MOE |= {"expert_selection_fn": "sigmoid", "norm_topk_prob": False, "rms_norm_eps": 1e-6}
EXAONE4 = {"sliding_window": None, "layer_types": ["full_attention"] * 2} | rope("llama3", **PUBLISHED_LLAMA3)
EXAONE_MOE = SPARSE | {"moe_intermediate_size": 64, "sliding_window": 5, "sliding_window_pattern": 2}
GLM5_NEXT = INDEXED | {"qk_rope_head_dim": 0, "index_kpool": 2, "swiglu_limit": 1.5, "linear_lower_bound": -3.0}
GLM5_NEXT |= {"linear_num_heads": 4, "linear_head_dim": 32, "mlp_layer_types": ["dense", "sparse"]}
GLM5_NEXT |= {"layer_types": ["linear_attention", "indexed_attention"]}
LARGE4 = {name: value for name, value in INDEXED.items() if name != "q_lora_rank"} | {"num_hidden_layers": 3}
LARGE4 |= {"no_rope_layers": [1, 0, 1], "kv_source_layers": [0, 1, 0], "indexer_types": ["full", "full", "shared"]}
LARGE4 |= {"final_logit_softcapping": 3.0} | rope("yarn", attention_factor=1.0)
HY4 = INDEXED | {"indexer_types": ["full", "shared"], "hc_mult": 2, "swiglu_limit": 1.5, "rms_norm_eps": 1e-6}
XDROPE = ALPHA | {"rope_parameters": ALPHA["rope_parameters"] | {"mrope_section": [4, 4, 4, 4]}}
# Its blocks cover the prompt, since llama.cpp attends sparsely only with flash attention, which rounds.
MINIMAX_M3 = LOCAL_EXPERTS | {"head_dim": 32, "rotary_dim": 16, "partial_rotary_factor": 0.5, "intermediate_size": 64}
MINIMAX_M3 |= {"dense_intermediate_size": 96, "shared_intermediate_size": 128, "moe_layer_freq": [0, 1]}
MINIMAX_M3 |= {"layer_types": ["full_attention", "indexed_attention"], "index_n_heads": 2, "index_head_dim": 32}

CASES = {
    "apertus": Case("apertus", {"attention_bias": True} | rope("llama3", **LLAMA3), exports=False),
    "bamba": Case("bamba", MAMBA | {"attn_layer_indices": [1]}),
    "cohere": Case("cohere", {"logit_scale": 0.5}),
    "cohere 2": Case("cohere2", THIRDS | {"sliding_window": 5}),
    "cohere 2 moe": Case("cohere2_moe", COHERE2_MOE, older=False),
    "deepseek v3.2": Case("deepseek_v32", INDEXED | GROUPS | rope("yarn", **YARN), older=False),
    "deepseek v4": Case("deepseek_v4", V4 | rope("yarn"), older=False, exports=False),
    "ernie 4.5": Case("ernie4_5", {"head_dim": 32}),
    "ernie 4.5 moe": Case("ernie4_5_moe", {"moe_num_experts": 4, "moe_k": 2, "moe_intermediate_size": 64}),
    "exaone 4": Case("exaone4", EXAONE4),
    "exaone 4.5": multimodal("exaone4_5", EXAONE4 | {"model_type": "exaone4"}, QWEN_VISION),
    "exaone moe": Case("exaone_moe", EXAONE_MOE),
    "falcon-h1": Case("falcon_h1", FALCON_H1, exports=False),
    "gemma 3n": Case("gemma3n_text", GEMMA3N, GELU_TABLE, "unbiased variance"),
    "glm": Case("glm", {"head_dim": 64}),
    "glm 5 next": multimodal("glm5_next", GLM5_NEXT, QWEN_VISION)._replace(older=False, exports=False),
    "glm 4 moe lite": Case("glm4_moe_lite", MLA, warning="latent norms"),
    "glm moe dsa": Case(
        "glm_moe_dsa", INDEXED | {"index_topk_pattern": "FS"}, warning="latent norms", older=False, exports=False
    ),
    "granite hybrid": Case(
        "granitemoehybrid",
        GRANITE4 | LOCAL_EXPERTS | {"layer_types": ["mamba", "attention"], "intermediate_size": 64},
    ),
    "hunyuan": Case("hunyuan_v1_dense", ALPHA),
    "hunyuan moe": Case("hunyuan_v1_moe", ALPHA | {"num_experts": 4, "moe_topk": [2, 2], "intermediate_size": 64}),
    "hunyuan vl": multimodal("hunyuan_vl", XDROPE)._replace(exports=False),
    "hy3": Case("hy_v3", SPARSE | {"moe_intermediate_size": 64}, older=False),
    "hy4": Case("hy_v4", HY4, older=False, exports=False),
    "jamba": Case("jamba", {"num_experts": 4, "attn_layer_period": 2, "attn_layer_offset": 1}),
    "kimi k2.5, multimodal": multimodal("kimi_k25", MLA, VISION)._replace(exports=False),
    "kimi linear": Case("kimi_linear", LATENT | KDA | {"rms_norm_eps": 1e-6}, exports=False),
    "llama 4": Case("llama4_text", LLAMA4),
    "minimax-m2": Case("minimax_m2", LOCAL_EXPERTS | {"head_dim": 32, "rotary_dim": 16, "intermediate_size": 64}),
    "minimax-m3": multimodal("minimax_m3_vl", MINIMAX_M3)._replace(older=False, exports=False),
    "mistral 4": Case("mistral4", MISTRAL4 | {"max_position_embeddings": 32}, exports=False),
    "mistral large 4": multimodal("mistral_large4", LARGE4)._replace(older=False, exports=False),
    "nemotron-h": Case("nemotron_h", NEMOTRON | {"hybrid_override_pattern": "M*-"}),
    "nemotron-h moe": Case("nemotron_h", NEMOTRON | NEMOTRON_EXPERTS),
    "olmo 3": Case("olmo3", THIRDS | {"sliding_window": 5, "rope_parameters": OLMO3_ROPE}),
    "seed-oss": Case("seed_oss", {"head_dim": 32}),
}
