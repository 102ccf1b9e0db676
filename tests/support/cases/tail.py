"""The older and rarer decoders: GPT-NeoX, Falcon, Mamba, BLOOM and their like."""

from ..families import GELU_TABLE, GROUPED, GROUPS, TIED, Case, rope

ONE_LAYER = {"num_hidden_layers": 1}
MAMBA = ONE_LAYER | {"intermediate_size": 512, "time_step_rank": 32}
DBRX = {"attn_config": {"kv_n_heads": 2, "clip_qkv": 1.5, "rope_theta": 500.0}, "rope_theta": 500.0}
DBRX |= {"d_model": 256, "ffn_config": {"ffn_hidden_size": 64, "moe_num_experts": 4, "moe_top_k": 2}}
DOTS1 = GROUPED | GROUPS | {"num_hidden_layers": 2, "num_key_value_heads": 4, "norm_topk_prob": True}
STABLELM_12B = {"qk_layernorm": True, "use_parallel_residual": True}

CASES = {
    "arcee": Case("arcee", ONE_LAYER | rope("yarn") | {"head_dim": 32}),
    "bloom": Case("bloom", ONE_LAYER, GELU_TABLE),
    "dbrx": Case("dbrx", ONE_LAYER | DBRX, exports=False),
    "dots1": Case("dots1", DOTS1),
    "falcon 7b": Case("falcon", ONE_LAYER | {"ffn_hidden_size": 256}, GELU_TABLE),
    "falcon 40b": Case("falcon", ONE_LAYER | {"new_decoder_architecture": True, "num_kv_heads": 2}, GELU_TABLE),
    "falcon mamba": Case("falcon_mamba", MAMBA | {"expand": 16, "mixer_rms_eps": 1e-5, "tie_word_embeddings": False}),
    "gemma 1": Case("gemma", ONE_LAYER | {"head_dim": 32}, GELU_TABLE),
    "gpt-bigcode": Case("gpt_bigcode", ONE_LAYER | {"n_inner": 256}, GELU_TABLE),
    "gpt-neox": Case("gpt_neox", ONE_LAYER | {"rotary_pct": 0.5, "rotary_emb_base": 500}, GELU_TABLE),
    "jais 2": Case("jais2", ONE_LAYER | {"num_key_value_heads": 4}),
    "mamba 1": Case("mamba", MAMBA),
    "mpt": Case("mpt", ONE_LAYER | {"attn_config": {"clip_qkv": 1.5}}, GELU_TABLE),
    "nemotron 4": Case("nemotron", ONE_LAYER | {"attention_bias": True, "mlp_bias": True}),
    "olmo 1": Case("olmo", ONE_LAYER | TIED | {"clip_qkv": 1.5}),
    "phi 2": Case("phi", ONE_LAYER, GELU_TABLE),
    "stablelm": Case("stablelm", ONE_LAYER | TIED | {"use_qkv_bias": True}),
    "stablelm 12b": Case("stablelm", ONE_LAYER | STABLELM_12B),
    "starcoder2": Case("starcoder2", ONE_LAYER, GELU_TABLE),
}
