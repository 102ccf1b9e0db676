"""Hollow models of every architecture with a full record, with the tensors that llama.cpp lists for them."""

import re

import numpy as np

from .loading import SIZES, save_hollow

HEADS, KV_HEADS = "attention.head_count", "attention.head_count_kv"
WINDOW, PATTERN = "attention.sliding_window", "attention.sliding_window_pattern"
EXPERTS = {"expert_count": 4, "expert_used_count": 2}
OWN_EXPERTS = EXPERTS | {"expert_feed_forward_length": 64}
SHARED = OWN_EXPERTS | {"expert_shared_count": 2, "leading_dense_block_count": 1, "expert_gating_func": 1}
LATENT = {
    KV_HEADS: 1,
    "attention.q_lora_rank": 48,
    "attention.kv_lora_rank": 96,
    "attention.key_length": 128,
    "attention.value_length": 96,
    "attention.key_length_mla": 80,
    "attention.value_length_mla": 64,
    "rope.dimension_count": 32,
}
UNABSORBED = {KV_HEADS: 4, "attention.key_length_mla": None, "attention.value_length_mla": None}
SSM = {"ssm.conv_kernel": 4, "ssm.inner_size": 512, "ssm.state_size": 128, "ssm.time_step_rank": 4}
GROUPED = SSM | {"ssm.group_count": 2}
SOME_HEADS = {KV_HEADS: [0, 2, 0, 0, 2, 0, 0, 1]}
FLAGS = {PATTERN: [True, False, True, True, True, False, True, False]}
RWKV = {HEADS: 0, KV_HEADS: None, "wkv.head_size": 64}
RWKV6 = RWKV | {"time_mix_extra_dim": 32, "time_decay_extra_dim": 64}
RANKS = {"decay": 32, "iclr": 48, "value_residual_mix": 16, "gate": 64}
RWKV7 = RWKV | {f"attention.{name}_lora_rank": rank for name, rank in RANKS.items()}
PREDICTOR = {"nextn_predict_layers": 1}
PREDICTOR_SHAPES = {"eh_proj": [256, 512], "enorm": [256], "hnorm": [256]}
UNLISTED = r"\.(\w+_)?scale$"
INDEXER = {"attention.indexer.head_count": 6, "attention.indexer.key_length": 128, "attention.indexer.top_k": 32}
SOME_INDEXERS = INDEXER | {"attention.indexer.types": [1, 0, 0, 1, 1, 0, 1, 0]}
KDA = {KV_HEADS: [0, 0, 0, 1] * 2, "ssm.conv_kernel": 4, "kda.head_dim": 128}
HYPER = {"hyper_connection.count": 4, "hyper_connection.epsilon": 1e-6, "hyper_connection.sinkhorn_iterations": 2}
WEIGHTED = {"expert_weights_norm": True, "expert_weights_scale": 1.0}
ROPE_FLAGS = {"attention.rope_pattern": FLAGS[PATTERN]}
SHARED_LENGTH = {"expert_shared_feed_forward_length": 160}

# A window is stated for all, since most architectures ignore it.
COMMON = SIZES | {WINDOW: 300, "logit_scale": 1.0, "rope.dimension_sections": [8, 12, 12, 0]}
SETTINGS = {
    "bailingmoe3 deepseek32 dots3note glm5-next hy_v4 kimi-k3 kimi-k31 mistral-large4 xing4_0": SHARED | LATENT,
    "beam cohere2moe deepseek4 flint k2-horizon kolibri1 laguna minimax-m3 muse-spark zonos3": SHARED,
    "clover_moe hy_v3 maion-coder maple mellum minimax-01": OWN_EXPERTS,
    "beam domynedge dots3note flint granite_swa kolibri1 lfm3 maion-coder maple muse-spark spark2_5": FLAGS,
    "beam deepseek4 flint kolibri1 muse-spark": WEIGHTED,
    "domynedge flint": ROPE_FLAGS,
    "bailingmoe3 glm5-next kimi-k3 kimi-k31": KDA,
    "deepseek32 deepseek4 minimax-m3": INDEXER,
    "dots3note glm5-next hy_v4 kimi-k31 mistral-large4": SOME_INDEXERS,
    "deepseek4 glm5-next hy_v4 xing4_0": HYPER,
    "dots3note lfm3 muse-spark": {"rope.freq_base_swa": 1e4},
    "flint kolibri1 laguna": SHARED_LENGTH | {"expert_shared_count": 1},
    "bailingmoe3": {"kda.gate_lower_bound": -5.0, "rope.dimension_sections": [4, 6, 6, 0]},
    "clover_moe": GROUPED | SHARED_LENGTH | {"full_attention_interval": 4, "expert_shared_count": 1},
    "deepseek4": {KV_HEADS: 1, "attention.compress_ratios": [0, 0, 4, 128, 4, 128, 4, 0], "hash_layer_count": 1}
    | {"attention.compress_rope_freq_base": 1e5, "attention.output_group_count": 2, "attention.output_lora_rank": 32}
    | {"attention.q_lora_rank": 48, "swiglu_clamp_exp": 10.0, "expert_gating_func": 4, "rope.dimension_count": 32},
    "domynedge": {"rope.dimension_count_swa": 32},
    "dots3note": {"attention.kv_lora_rank_swa": 160, "attention.key_length_swa": 192, "attention.value_length_swa": 160}
    | {"attention.key_length_mla_swa": 112, "attention.value_length_mla_swa": 48}
    | {"attention.indexer.types": [0, 1, 0, 0, 0, 1, 0, 1]},
    "gemma-embedding2": {"embedding_length_per_layer_input": 32},
    "glm5-next": {"attention.indexer.kpool": 4, "rope.dimension_count": 0, "attention.key_length": 96},
    "hy_v4": {"hyper_connection.magnitude": 2.0},
    "kimi-k3 kimi-k31": {"activation.situ_beta": 4.0, "activation.situ_linear_beta": 25.0, "attn_res.block_size": 4},
    "lfm3": SOME_HEADS | {"shortconv.l_cache": 33, PATTERN: [False, True] + [False] * 6},
    "limite": {"attention.scale": 0.1},
    "maion-coder": {"interleave_moe_layer_step": 2},
    "maion-coder muse-spark zonos3": {"moe_latent_size": 128},
    "maple": {"swiglu_clamp_exp": 7.0},
    "minimax-01": {"residual_scale": 1.0, KV_HEADS: 4},
    "minimax-m3": {"attention.indexer.block_size": 4, "attention.indexer.local_blocks": 1}
    | {"attention.indexer.head_count": 2},
    "mistral-large4": {"attention.kv_source_map": [0, 1, 2, 3, 4, 4, 6, 6]},
    "muse-spark": {"final_logit_softcapping": 30.0, "post_norm_epsilon": 1e-5},
    "qwen3tts": {"vocab_size": 3100},
    "qwen4exp": GROUPED | OWN_EXPERTS | INDEXER | {"hyper_connection.count": 2, "hyper_connection.low_rank": 32}
    | {"attention.compress_ratios": [0, 0, 0, 4] * 2},
    "sensenova_u1": {"rope.freq_base_spatial": 1e4},
    "zonos3": SSM | {"ssm.group_count": 4, "full_attention_interval": 4},
    "afmoe bailingmoe deepseek deepseek2-ocr dots1 exaone-moe": SHARED,
    "apertus": {f"xielu.{name}": 0.5 for name in ("alpha_n", "alpha_p", "beta", "eps")},
    "arctic dbrx granitemoe grok llada-moe olmoe phimoe qwen2moe qwen3moe qwen3vlmoe rnd1": EXPERTS,
    "arwkv7": RWKV7 | {"token_shift_count": 1},
    "bailingmoe2 glm4moe": SHARED | PREDICTOR,
    "bert jina-bert-v2 jina-bert-v3 nomic-bert nomic-bert-moe": {"tokenizer.ggml.token_type_count": 2},
    "bloom cogvlm deepseek2-ocr dots1 gpt2 gptneox jais jais2 llada-moe modern-bert olmoe qwen": {KV_HEADS: 4},
    "dbrx": {"attention.clamp_kqv": 8.0},
    "deci": {HEADS: [4, 0, 4, 4, 4, 4, 4, 4], "feed_forward_length": [192, 64, 0, 96, 192, 192, 192, 192]}
    | {KV_HEADS: [2, 0, 1, 0, 4, 2, 2, 2]},
    "deepseek2 glm-dsa kimi-linear mistral4": SHARED | LATENT,
    "ernie4_5-moe llama4": OWN_EXPERTS | {"interleave_moe_layer_step": 2},
    "exaone4": {"block_count": 64},
    "falcon-h1 mamba2 qwen35 qwen35moe qwen3next": GROUPED,
    "gemma3n": {"block_count": 22},
    "gemma4": FLAGS | {"attention.shared_kv_layers": 2, "embedding_length_per_layer_input": 32}
    | {"attention.key_length_swa": 32, "attention.value_length_swa": 32},
    "glm-dsa": PREDICTOR | {f"attention.indexer.{name}": 32 for name in ("head_count", "key_length", "top_k")},
    "glm4 qwen35": PREDICTOR,
    "gpt-oss qwen35moe qwen3next smallthinker": OWN_EXPERTS,
    "gptneox": {"use_parallel_residual": True},
    "granitehybrid plamo2": GROUPED | SOME_HEADS,
    "grovemoe": OWN_EXPERTS | {"expert_group_scale": 1.0, "experts_per_group": 2},
    "hunyuan-moe minimax-m2": OWN_EXPERTS,
    "jamba": SSM | SOME_HEADS,
    "kimi-linear": {KV_HEADS: [0, 0, 0, 1] * 2, "ssm.conv_kernel": 4, "kda.head_dim": 128},
    "lfm2 lfm2moe": SOME_HEADS | {"shortconv.l_cache": 33},
    "lfm2moe": SHARED,
    "mamba": SSM | {HEADS: 0, KV_HEADS: None, "feed_forward_length": 0},
    "mamba2": {"feed_forward_length": 0},
    "mimo2 step35": FLAGS | OWN_EXPERTS | {"expert_shared_feed_forward_length": 32},
    "minicpm3 plm": LATENT | UNABSORBED,
    "nemotron_h nemotron_h_moe": GROUPED | SOME_HEADS | {"feed_forward_length": [0, 0, 192, 0, 0, 192, 0, 0]},
    "nemotron_h_moe": OWN_EXPERTS | {"expert_shared_feed_forward_length": 32},
    "openelm": {HEADS: [4, 4, 6, 6, 8, 8, 8, 8], KV_HEADS: [1, 1, 2, 2, 2, 2, 4, 4]},
    "rwkv6": RWKV6,
    "rwkv6qwen2": RWKV6 | {KV_HEADS: 2, "token_shift_count": 1},
    "rwkv7": RWKV7,
    "t5 t5encoder": {"attention.relative_buckets_count": 32, KV_HEADS: 4},
    "wavtokenizer-dec": {"features_length": 64, "attention.group_norm_epsilon": 1e-5, "attention.group_norm_groups": 4}
    | {"posnet.embedding_length": 64, "posnet.block_count": 6, "convnext.embedding_length": 64}
    | {"convnext.block_count": 2},
}  # fmt: skip


def keys_of(architecture):
    rows = [keys for names, keys in SETTINGS.items() if architecture in names.split()]
    return COMMON | {key: value for keys in rows for key, value in keys.items()}


def build(loader, path, architecture, keys):
    """Saves a model with these keys, and returns its tensors' shapes."""
    # Where llama.cpp skips the predictor's tensors, it cannot list them.
    skips = "nextn_predict_layers" in keys and architecture in ("bailingmoe2", "glm4")
    listed = keys | dict.fromkeys(PREDICTOR) if skips else keys
    shapes = loader.shapes(save_hollow(path, architecture, listed))
    shapes = {name: shape for name, shape in shapes.items() if not re.search(UNLISTED, name)}
    if skips:
        shapes |= {f"blk.7.nextn.{name}.weight": shape for name, shape in PREDICTOR_SHAPES.items()}
        shapes |= {"blk.7.layer_output_norm.weight": [256]} if architecture == "bailingmoe2" else {}
    if architecture == "gemma4" and keys.get("expert_count"):
        shapes |= {name.replace(".weight", ".scale"): [256] for name in shapes if "ffn_gate_inp" in name}
    save_hollow(path, architecture, keys, shapes)
    return shapes


STRAYS = """
    blk.3.attn_q_norm.weight blk.3.ffn_gate.weight blk.3.ffn_gate_inp.weight blk.3.attn_output.bias blk.3.ssm_out.weight
    blk.3.post_ffw_norm.weight blk.0.attn_qkv.weight blk.8.attn_norm.weight blk.3.attn_rot_embd.weight output.bias
    rope_freqs.weight output.weight position_embd.weight cls.output.weight v.patch_embd.weight mtp.fc.weight
"""
OTHER_KEYS = {
    "expert_count": 8, "expert_used_count": 3, "expert_group_count": 3, "expert_shared_count": 3,
    "expert_feed_forward_length": 32, "expert_shared_feed_forward_length": 96, "leading_dense_block_count": 2,
    "nextn_predict_layers": 1, "attention.key_length": 32, "attention.value_length": 32, "rope.dimension_count": 16,
    "rope.dimension_sections": [8, 12, 12], "rope.scaling.type": "dynamic", "rope.freq_base": 10000,
}  # fmt: skip


def mutated(keys, shapes, rng):
    """One change to a key or to tensors: its description, then the keys and shapes with it."""
    key, name = rng.choice([key for key, value in keys.items() if value is not None]), rng.choice(list(shapes))
    value, stray, other = keys[key], rng.choice(STRAYS.split()), rng.choice(list(OTHER_KEYS))
    alike = [other for other in shapes if re.sub(r"\.\d+\.", "", other) == re.sub(r"\.\d+\.", "", name)]
    axis = rng.randrange(len(shapes[name]))
    longer = {each: [n * (3 if i == axis else 1) for i, n in enumerate(shapes[each])] for each in alike}
    if isinstance(value, list):
        retyped, changed = [0.5] * len(value), value[:-1]
    else:
        retyped, changed = np.int64(value), type(value)(rng.choice([0, value + 1, 2 * value]))
    new_keys, new_shapes = rng.choice(
        [
            *(({key: new}, {}) for new in (None, retyped, changed, changed)),
            ({other: OTHER_KEYS[other]}, {}),
            ({}, {name: None}),
            ({}, dict.fromkeys(alike)),
            ({}, {name: longer[name]}),
            ({}, longer),
            ({}, {stray: shapes.get(stray, [256])}),
        ]
    )
    shapes = {name: shape for name, shape in (shapes | new_shapes).items() if shape}
    return repr(new_keys or new_shapes)[:100], keys | new_keys, shapes
