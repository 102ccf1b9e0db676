"""The shapes, in NumPy's order, that llama.cpp derives from the metadata. A bias has one value for each row."""

from collections.abc import Mapping
from typing import TypeAlias

from ..formats.tensors import Shape
from .structure import Block, Structure

Shapes: TypeAlias = dict[str, list[Shape]]
"""By a tensor's name without its ending, the shapes that it may have."""
_Table: TypeAlias = Mapping[str, Shape | list[Shape]]

# These have a gate for each query, in the same matrix.
_GATED_QUERIES = ("clover_moe", "qwen35", "qwen35moe", "qwen3next")
_LATENT = (
    "bailingmoe3", "deepseek2", "deepseek32", "dots3note", "glm-dsa", "glm5-next", "hy_v4", "kimi-k3", "kimi-k31",
    "kimi-linear", "minicpm3", "mistral-large4", "mistral4", "plm", "xing4_0",
)  # fmt: skip
_FACTORS_FOR_WHOLE_HEAD = ("gemma4", "lfm3", "phimoe")
_DELTA_NETS = (*_GATED_QUERIES, "zonos3")
# These size their experts by feed_forward_length, whatever else the file states.
_FULL_EXPERTS = (
    "arctic", "dbrx", "granite", "granite_swa", "granitehybrid", "granitemoe", "hunyuan-moe", "jamba", "llama",
    "llama-embed", "minicpm", "minimax-01", "minimax-m2", "mistral3", "nomic-bert-moe", "olmoe", "phimoe", "refact",
)  # fmt: skip
# The gate is in the same matrix as the up projection.
_FUSED_GATE = ("chatglm", "glm4", "modern-bert", "neo-bert", "phi3", "plamo2", "plamo3")
# Sizes that llama.cpp fixes for Gemma 3n.
_ALTUPS, _LAUREL_RANK, _GEMMA3N_PER_LAYER_LENGTH = 4, 64, 256
_WIDE_VECTORS = """
    attn_norm attn_norm_2 attn_output_norm attn_sub_norm attn_res_score attn_resid_alpha attn_resid_beta ffn_norm
    ffn_norm_exps ffn_gate_inp_shexp ffn_res_score ffn_resid_alpha ffn_resid_beta layer_output_norm post_attention_norm
    post_ffw_norm post_ffw_norm_1 post_ffw_norm_2 post_norm pre_ffw_norm_2 nextn.enorm nextn.hnorm
    nextn.shared_head_norm altup_correct_scale altup_router_norm laurel_post_norm cross_attn_norm
"""


def outside_blocks(structure: Structure, vocabulary: int) -> Shapes:
    width, number = structure.width, structure.number
    first = min(structure.blocks, key=lambda block: block.window > 0)
    outputs, streams = number("embedding_length_out") or width, number("hyper_connection.count")
    length = number("attention.key_length", first.key_length)
    rotated = length if structure.architecture in _FACTORS_FOR_WHOLE_HEAD else number("rope.dimension_count", length)
    table: dict[str, Shape | list[Shape]] = {
        "output_norm enc.output_norm dec.output_norm token_embd_norm cls.norm output_res_score": (width,),
        "token_embd output": (vocabulary, width),
        "position_embd": (number("context_length"), width),
        "token_types": (structure.segment_count, width),
        "rope_freqs rope_factors_long rope_factors_short": (rotated // 2,),
    }
    labels = structure.label_count or 1
    table |= {"cls": [(width, width), (1, width)], "cls.output": [(labels, width), (outputs, width)]}
    table |= {"value_embd": (vocabulary, first.kv_heads * first.value_length), "output_hc_scale": (1,)}
    table |= {"output_hc_fn": (streams, streams * width), "output_hc_base": (streams,)}
    table["altup_proj altup_unembd_proj"] = _ALTUPS - 1, width, width
    if each := _per_layer_length(structure):
        table["per_layer_token_embd"] = vocabulary, each * structure.block_count
        table["per_layer_model_proj"] = each * structure.block_count, width
        table["per_layer_proj_norm"] = (each,)
    if structure.architecture == "step35":  # its blocks rotate different lengths
        del table["rope_freqs rope_factors_long rope_factors_short"]
    if structure.architecture in ("gemma-embedding2", "qwen3tts"):  # their output is not the vocabulary
        table["token_embd"] = table.pop("token_embd output")
    return _spread(table)


def in_block(number: int, block: Block, structure: Structure) -> Shapes:
    width = structure.width
    shapes = _spread({_WIDE_VECTORS: (width,), "nextn.eh_proj": (width, 2 * width)})
    shapes |= _spread(_residual_stream(structure)) | _spread(_feed_forward(number, block, structure))
    if structure.architecture == "deepseek4":
        shapes |= _spread(_compressed(number, block, structure))
    elif block.attends:
        shapes |= _spread((_latent if structure.architecture in _LATENT else _attention)(block, structure))
    if block.recurs:
        shapes |= _spread(_recurrence(number, block, structure))
    return shapes


def _spread(table: _Table) -> Shapes:
    return {name: row if isinstance(row, list) else [row] for names, row in table.items() for name in names.split()}


def _per_layer_length(structure: Structure) -> int:
    is_fixed = structure.architecture == "gemma3n"
    return _GEMMA3N_PER_LAYER_LENGTH if is_fixed else structure.number("embedding_length_per_layer_input")


def _residual_stream(structure: Structure) -> _Table:
    """Per-layer embeddings, Gemma 3n's AltUp and LAuReL, and hyper-connections."""
    width, each, streams = structure.width, _per_layer_length(structure), structure.number("hyper_connection.count")
    mixed, scales = (2 * streams, 2) if structure.architecture == "hy_v4" else ((2 + streams) * streams, 3)
    return {
        "layer_output_scale attn_resid_scale ffn_resid_scale attn_vres_lambda": (1,),
        "inp_gate": (each, width),
        "proj": (width, each),
        "altup_router": (_ALTUPS, width),
        "altup_correct_coef": (_ALTUPS, _ALTUPS),
        "altup_predict_coef": (_ALTUPS**2, _ALTUPS),
        "laurel_l": (_LAUREL_RANK, width),
        "laurel_r": (width, _LAUREL_RANK),
        "hc_attn_fn hc_ffn_fn": (mixed, streams * width),
        "hc_attn_base hc_ffn_base": (mixed,),
        "hc_attn_scale hc_ffn_scale": (scales,),
    }


def _attention(block: Block, structure: Structure) -> _Table:
    width, length = structure.width, block.key_length
    queries = block.heads * length * (2 if structure.architecture in _GATED_QUERIES else 1)
    keys, values = block.kv_heads * length, block.kv_heads * block.value_length
    attended, indexed = block.heads * block.value_length, structure.number("attention.indexer.key_length")
    return {
        "attn_q cross_attn_q": (queries, width),
        "attn_k cross_attn_k": (keys, width),
        "attn_v cross_attn_v": (values, width),
        "attn_qkv vis_attn_qkv": (queries + keys + values, width),
        "attn_output vis_attn_output attn_o cross_attn_o": (width, attended),
        "attn_sinks attn_xsa_alpha": (block.heads,),
        "attn_rel_b cross_attn_rel_b": (structure.number("attention.relative_buckets_count"), block.heads),
        "attn_ve_gate": (block.kv_heads, width),
        "indexer.q_proj": (structure.number("attention.indexer.head_count") * indexed, width),
        "indexer.k_proj": (indexed, width),
        "indexer.q_norm indexer.k_norm": (indexed,),
        "attn_q_norm": _query_or_key_norm(block.heads, length, structure),
        "attn_k_norm": _query_or_key_norm(block.kv_heads, length, structure),
        # A gate is for each value, or for each head.
        "attn_gate": [(attended, width), (block.heads * length, width), (block.heads, width)],
    }


def _query_or_key_norm(heads: int, length: int, structure: Structure) -> Shape | list[Shape]:
    match structure.architecture:
        case "jina-bert-v2" | "mpt" | "olmoe":
            return (structure.width,)
        case "minimax-m2" | "olmo2":
            return (heads * length,)
        case "chameleon" | "command-r" | "plamo2" | "stablelm" | "zonos3":
            return heads, length
        case "k2-horizon":
            return [(heads, length), (heads * length,)]
        case "talkie":
            return heads, 1
    return (length,)


def _compressed(block_number: int, block: Block, structure: Structure) -> _Table:
    """DeepSeek V4's attention. Blocks that compress by 4 have windows that overlap, and an indexer."""
    width, length, number = structure.width, block.key_length, structure.number
    rank, outputs = number("attention.q_lora_rank"), number("attention.output_lora_rank")
    ratio, indexed = number("attention.compress_ratios", block=block_number), number("attention.indexer.key_length")
    pooled = length * (2 if ratio == 4 else 1)
    return {
        "attn_sinks": (block.heads,),
        "attn_q_a": (rank, width),
        "attn_q_a_norm": (rank,),
        "attn_q_b": (block.heads * length, rank),
        "attn_kv": (length, width),
        "attn_kv_a_norm attn_compressor_norm": (length,),
        "attn_output_b": (width, number("attention.output_group_count") * outputs),
        "attn_compressor_kv attn_compressor_gate": (pooled, width),
        "attn_compressor_ape": (ratio, pooled),
        "indexer.proj": (number("attention.indexer.head_count"), width),
        "indexer.attn_q_b": (number("attention.indexer.head_count") * indexed, rank),
        "indexer_compressor_kv indexer_compressor_gate": (2 * indexed, width),
        "indexer_compressor_ape": (ratio, 2 * indexed),
        "indexer_compressor_norm": (indexed,),
    }


def _latent(block: Block, structure: Structure) -> _Table:
    width, heads, number = structure.width, block.heads, structure.number
    suffix = "_swa" if block.window else ""
    rank, query_rank = number(f"attention.kv_lora_rank{suffix}"), number("attention.q_lora_rank")
    key = number(f"attention.key_length_mla{suffix}") or block.key_length
    value = number(f"attention.value_length_mla{suffix}") or block.value_length
    rotated = number("rope.dimension_count", block.key_length)
    rotated = number(f"rope.dimension_count{suffix}", rotated)
    indexed, indexer_heads = number("attention.indexer.key_length"), number("attention.indexer.head_count")
    return {
        "attn_q": (heads * key, width),
        "attn_q_a": (query_rank, width),
        "attn_q_a_norm": (query_rank,),
        "attn_q_b": (heads * key, query_rank),
        "attn_kv_a_mqa": (rank + rotated, width),
        "attn_kv_a_norm": (rank,),
        "attn_kv_b": (heads * (key - rotated + value), rank),
        "attn_k_b": (heads, rank, key - rotated),
        "attn_v_b": (heads, value, rank),
        "attn_output": (width, heads * value),
        "attn_gate": [(heads, width), (heads * value, width)],
        "attn_sinks attn_ssmax": (heads,),
        "attn_k_norm": (rotated,),
        "indexer.attn_k indexer_compressor_gate": (indexed, width),
        "indexer_compressor_ape": (number("attention.indexer.kpool"), indexed),
        "indexer.q_norm": (width,),
        "indexer.ssmax": (indexer_heads,),
        "indexer.k_norm": (indexed,),
        "indexer.proj": (indexer_heads, width),
        "indexer.attn_q_b": [(indexer_heads * indexed, query_rank), (indexer_heads * indexed, width)],
    }


def _feed_forward(number: int, block: Block, structure: Structure) -> _Table:
    architecture, width, experts = structure.architecture, structure.width, structure.expert_count
    length = {"arctic": width, "qwen": block.feed_forward // 2}.get(architecture, block.feed_forward)
    fused = {"jina-bert-v2": (1, 2), "granite_swa": (1, 2)}.get(architecture, (1 + (architecture in _FUSED_GATE),))
    inner = structure.number("moe_latent_size") or structure.number("expert_latent_length") or width
    each = structure.number("expert_feed_forward_length", block=number) or structure.expert_length
    each = block.feed_forward if architecture in _FULL_EXPERTS else each
    shared = structure.shared_expert_length
    chunks = experts // size if (size := structure.number("experts_per_group")) else 0
    chunk = structure.number("expert_chunk_feed_forward_length") or block.key_length
    return {
        "ffn_gate_chexps ffn_up_chexps": (chunks, chunk, width),
        "ffn_down_chexps": (chunks, width, chunk),
        "ffn_gate channel_mix_key vis_gate vis_up": (length, width),
        "ffn_up": [(times * length, width) for times in fused],
        "ffn_down channel_mix_value vis_down": (width, length),
        "ffn_sub_norm ffn.act.scales": (length,),
        "ffn_gate_inp": (experts, width),
        "exp_probs_b exp_probs_b_vl": (experts,),
        "ffn_routed_norm ffn_pre_exp_norm ffn_post_exp_norm": (inner,),
        "ffn_gate_exps ffn_up_exps": (experts, each, inner),
        "ffn_gate_up_exps": (experts, 2 * each, inner),
        "ffn_down_exps": (experts, inner, each),
        "ffn_gate_shexp": (shared, width),
        "ffn_up_shexp": [(times * shared, width) for times in fused],
        "ffn_down_shexp": (width, shared),
        "ffn_latent_down ffn_routed_down": (inner, width),
        "ffn_latent_up ffn_routed_up": (width, inner),
    }


def _recurrence(block_number: int, block: Block, structure: Structure) -> _Table:
    width, number = structure.width, structure.number
    kernel, inner, state = number("ssm.conv_kernel"), number("ssm.inner_size"), number("ssm.state_size")
    heads, groups = number("ssm.time_step_rank"), number("ssm.group_count")
    match structure.architecture:
        case "arwkv7" | "rwkv6" | "rwkv6qwen2" | "rwkv7":
            return _time_mix(block_number, structure)
        case "lfm2" | "lfm2moe" | "lfm3":
            return {
                "shortconv.conv": (width, number("shortconv.l_cache")),
                "shortconv.in_proj": (3 * width, width),
                "shortconv.out_proj": (width, width),
            }
        case "minimax-01":
            inner = block.heads * block.key_length
            return {"attn_qkv": (3 * inner, width), "attn_gate": (inner, width), "attn_norm_2": (inner,)}
        case "jamba" | "mamba":
            return {
                "ssm_in": (2 * inner, width),
                "ssm_conv1d": (inner, kernel),
                "ssm_x": (heads + 2 * state, inner),
                "ssm_dt": (inner, heads),
                "ssm_a": (inner, state),
                "ssm_d": (inner,),
                "ssm_dt_norm": (heads,),
                "ssm_b_norm ssm_c_norm": (state,),
                "ssm_out": (width, inner),
            }
        case "plamo2":
            rank = max(64, width // 16)
            return {
                "ssm_in": (2 * inner, width),
                "ssm_conv1d": (inner, kernel),
                "ssm_x": (rank + 2 * state, inner),
                "ssm_dt": (heads, rank),
                "ssm_a ssm_d": (heads,),
                "ssm_dt_norm": (rank,),
                "ssm_b_norm ssm_c_norm": (state,),
                "ssm_out": (width, inner),
            }
        case name if name in _LATENT:  # Kimi Delta Attention
            inner = block.heads * (length := number("kda.head_dim"))
            return {
                "attn_q attn_k attn_v": (inner, width),
                "attn_qkv": (3 * inner, width),
                "attn_output": (width, inner),
                "ssm_conv1d_q ssm_conv1d_k ssm_conv1d_v": (inner, 1, kernel),
                "ssm_beta": (block.heads, width),
                "ssm_norm": (length,),
                "ssm_dt": (inner,),
                "ssm_a": [(block.heads,), (block.heads, 1)],
                "ssm_f_a ssm_g_a": (inner if name == "bailingmoe3" else length, width),
                "ssm_f_b ssm_g_b": (inner, length),
                "ssm_g": (inner, width),
            }
        case name if name in _DELTA_NETS:
            values = inner if name == "zonos3" else heads * state
            convolved = values + 2 * (inner if name == "zonos3" else groups * state)
            return {
                "attn_qkv": (convolved, width),
                "attn_gate": (values, width),
                "ssm_conv1d": (convolved, kernel),
                "attn_qkv_gate ssm_in": (convolved + values, width),
                "ssm_alpha ssm_beta": (heads, width),
                "ssm_ba ssm_beta_alpha": (2 * heads, width),
                "ssm_a ssm_dt": (heads,),
                "ssm_norm": (state,),
                "ssm_out": (width, values),
            }
    convolved = inner + 2 * groups * state  # Mamba-2
    return {
        "ssm_in": (inner + convolved + heads, width),
        "ssm_conv1d": (convolved, kernel),
        "ssm_a ssm_d": (heads, 1),
        "ssm_dt": (heads,),
        "ssm_norm": (groups, inner // max(groups, 1)),
        "ssm_out": (width, inner),
    }


def _time_mix(block_number: int, structure: Structure) -> _Table:
    width, number, head = structure.width, structure.number, structure.number("wkv.head_size")
    keys = structure.number("attention.head_count_kv") * head if structure.architecture == "rwkv6qwen2" else 0
    vectors = "ln decay k_k k_a r_k w0 a0 v0 lerp_x lerp_w lerp_k lerp_v lerp_r lerp_g"
    table: dict[str, Shape | list[Shape]] = {f"time_mix_{name}": (width,) for name in vectors.split()}
    table |= {"channel_mix_lerp_k channel_mix_lerp_r": (width,), "time_mix_key time_mix_value": (keys or width, width)}
    table["time_mix_receptance time_mix_gate time_mix_output channel_mix_receptance"] = width, width
    table["time_mix_lerp_fused"] = [(5, 1, 1, width), (6, 1, 1, width)]
    if structure.architecture.startswith("rwkv6"):
        extra, decay = number("time_mix_extra_dim"), number("time_decay_extra_dim")
        table |= {"time_mix_w1": (5 * extra, width), "time_mix_w2": (5, width, extra)}
        table |= {"time_mix_decay_w1": (decay, width), "time_mix_decay_w2": (width, decay)}
        return table | {"time_mix_first": (width // max(head, 1), head)}
    # RWKV 7 never applies the first block's value residual, and llama.cpp loads it with another rank.
    ranks = {"w": "decay", "a": "iclr", "g": "gate", "v": "value_residual_mix" if block_number else "iclr"}
    for factor, name in ranks.items():
        rank = number(f"attention.{name}_lora_rank")
        table |= {f"time_mix_{factor}1": (rank, width), f"time_mix_{factor}2": (width, rank)}
    return table
