"""The older and rarer decoders: GPT-NeoX, Falcon, Mamba, BLOOM and their like."""

from ..families import (
    EXPERTS,
    GELU_TABLE,
    GRANITE,
    GROUPED,
    GROUPS,
    LATENT,
    LOCAL_EXPERTS,
    SHARED,
    TIED,
    WINDOWS,
    Case,
    longrope,
    rope,
)

ONE_LAYER = {"num_hidden_layers": 1}
MAMBA = ONE_LAYER | {"intermediate_size": 512, "time_step_rank": 32}
DBRX = {"attn_config": {"kv_n_heads": 2, "clip_qkv": 1.5, "rope_theta": 500.0}, "rope_theta": 500.0}
DBRX |= {"d_model": 256, "ffn_config": {"ffn_hidden_size": 64, "moe_num_experts": 4, "moe_top_k": 2}}
DOTS1 = GROUPED | GROUPS | {"num_hidden_layers": 2, "num_key_value_heads": 4, "norm_topk_prob": True}
STABLELM_12B = {"qk_layernorm": True, "use_parallel_residual": True}
AFMOE = WINDOWS | EXPERTS | {"num_hidden_layers": 4, "mup_enabled": True, "route_scale": 1.5}
TWO_KINDS = WINDOWS | {"layer_types": ["full_attention", "sliding_attention"]}
MELLUM_ROPE = {"full_attention": rope("yarn")["rope_parameters"], "sliding_attention": {"rope_theta": 300.0}}
SOLAR = {"n_routed_experts": 4, "num_experts_per_tok": 2, "moe_intermediate_size": 64, "head_dim": 32}
BEAM = TWO_KINDS | EXPERTS | GROUPS | {"num_experts": 8, "mlp_layer_types": ["dense", "sparse"]}
BEAM |= {"final_logit_softcapping": 3.0}
MINICPM3 = ONE_LAYER | LATENT | longrope(8, 256) | {"q_lora_rank": 96, "rms_norm_eps": 1e-6}
GRANITE_SWA = GRANITE | TWO_KINDS | {"layer_rope_theta": [0, 300.0]}
GRANITE_MOE_SWA = GRANITE_SWA | LOCAL_EXPERTS | {"intermediate_size": 64, "shared_intermediate_size": 96}

CASES = {
    "afmoe": Case("afmoe", AFMOE),
    "arcee": Case("arcee", ONE_LAYER | rope("yarn") | {"head_dim": 32}),
    "beam": Case("beam", BEAM, older=False),
    "bloom": Case("bloom", ONE_LAYER, GELU_TABLE),
    "dbrx": Case("dbrx", ONE_LAYER | DBRX, exports=False),
    "dots1": Case("dots1", DOTS1),
    "falcon 7b": Case("falcon", ONE_LAYER | {"ffn_hidden_size": 256}, GELU_TABLE),
    "falcon 40b": Case("falcon", ONE_LAYER | {"new_decoder_architecture": True, "num_kv_heads": 2}, GELU_TABLE),
    "falcon mamba": Case("falcon_mamba", MAMBA | {"expand": 16, "mixer_rms_eps": 1e-5, "tie_word_embeddings": False}),
    "flint": Case("flint", TWO_KINDS | SHARED | {"mlp_only_layers": [0]}, older=False),
    "gemma 1": Case("gemma", ONE_LAYER | {"head_dim": 32}, GELU_TABLE),
    "gpt-bigcode": Case("gpt_bigcode", ONE_LAYER | {"n_inner": 256}, GELU_TABLE),
    "gpt-neox": Case("gpt_neox", ONE_LAYER | {"rotary_pct": 0.5, "rotary_emb_base": 500}, GELU_TABLE),
    "granite swa": Case("granite_swa", GRANITE_SWA, older=False),
    "granite swa, experts": Case("granitemoe_swa", GRANITE_MOE_SWA, older=False, exports=False),
    "jais 2": Case("jais2", ONE_LAYER | {"num_key_value_heads": 4}),
    "kolibri": Case("kolibri1", TWO_KINDS | SHARED, older=False),
    "mamba 1": Case("mamba", MAMBA),
    "mellum": Case("mellum", TWO_KINDS | EXPERTS | {"rope_parameters": MELLUM_ROPE}, older=False),
    "minicpm3": Case("minicpm3", MINICPM3, warning="long factors"),
    "mpt": Case("mpt", ONE_LAYER | {"attn_config": {"clip_qkv": 1.5}}, GELU_TABLE),
    "nemotron 4": Case("nemotron", ONE_LAYER | {"attention_bias": True, "mlp_bias": True}),
    "olmo 1": Case("olmo", ONE_LAYER | TIED | {"clip_qkv": 1.5}),
    "phi 2": Case("phi", ONE_LAYER, GELU_TABLE),
    "solar open": Case("solar_open", ONE_LAYER | SOLAR),
    "stablelm": Case("stablelm", ONE_LAYER | TIED | {"use_qkv_bias": True}),
    "stablelm 12b": Case("stablelm", ONE_LAYER | STABLELM_12B),
    "starcoder2": Case("starcoder2", ONE_LAYER, GELU_TABLE),
    "youtu": Case("youtu", ONE_LAYER | LATENT | {"q_lora_rank": 96}),
}
