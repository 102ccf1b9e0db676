"""The shapes, in NumPy's order, that llama.cpp derives from the metadata. A bias has one value for each row.

Here are the layers that several groups of architectures share. A layer that only one group has is in its record's file.
"""

from collections.abc import Callable
from typing import NamedTuple, TypeAlias

from ..formats.tensors import Shape
from .hparams import Block, HParams

Table: TypeAlias = dict[str, Shape | list[Shape]]
"""Names of tensors, without their suffix and several to a key, and the shape or shapes that they may have.

A later row overrides an earlier one. An empty list leaves the shape unchecked.
"""
Rule: TypeAlias = Callable[[HParams, Block], Table]
Allowed: TypeAlias = dict[str, list[Shape]]
"""A `Table` with one name to a key."""

ROPE_FACTORS = "rope_freqs rope_factors_long rope_factors_short"
_AS_WIDE_AS_THE_MODEL = """
    attn_norm attn_norm_2 attn_output_norm attn_sub_norm attn_res_score attn_resid_alpha attn_resid_beta ffn_norm
    ffn_norm_exps ffn_gate_inp_shexp ffn_res_score ffn_resid_alpha ffn_resid_beta layer_output_norm post_attention_norm
    post_ffw_norm post_ffw_norm_1 post_ffw_norm_2 post_norm pre_ffw_norm_2 nextn.enorm nextn.hnorm
    nextn.shared_head_norm cross_attn_norm
"""


def outside(hparams: HParams, vocabulary: int) -> Table:
    """Embeddings, the final norm, heads and RoPE factors."""
    width, number, first = hparams.width, hparams.number, _first_without_window(hparams)
    outputs, streams = number("embedding_length_out") or width, number("hyper_connection.count")
    return {
        "output_norm enc.output_norm dec.output_norm token_embd_norm cls.norm output_res_score": (width,),
        "token_embd": (vocabulary, width),
        "output": (vocabulary, width) if hparams.architecture.outputs_tokens else [],
        "position_embd": (number("context_length"), width),
        "token_types": (hparams.token_type_count, width),
        ROPE_FACTORS: (number("rope.dimension_count", number("attention.key_length", first.key_length)) // 2,),
        "cls": [(width, width), (1, width)],
        "cls.output": [(hparams.label_count or 1, width), (outputs, width)],
        "value_embd": (vocabulary, first.kv_heads * first.value_length),
        "output_hc_fn": (streams, streams * width),
        "output_hc_base": (streams,),
        "output_hc_scale": (1,),
    }


def whole_head_rope_factors(hparams: HParams, vocabulary: int) -> Table:
    """The factors cover the whole head, even if only a part of it is rotated."""
    length = hparams.number("attention.key_length", _first_without_window(hparams).key_length)
    return outside(hparams, vocabulary) | {ROPE_FACTORS: (length // 2,)}


def _first_without_window(hparams: HParams) -> Block:
    return min(hparams.blocks, key=lambda block: block.window > 0)


def residual(hparams: HParams, block: Block) -> Table:
    """Norms, scales, hyper-connections and the input of an MTP layer."""
    width, streams = hparams.width, hparams.number("hyper_connection.count")
    return {
        _AS_WIDE_AS_THE_MODEL: (width,),
        "nextn.eh_proj": (width, 2 * width),
        "layer_output_scale attn_resid_scale ffn_resid_scale attn_vres_lambda": (1,),
        "hc_attn_fn hc_ffn_fn": ((2 + streams) * streams, streams * width),
        "hc_attn_base hc_ffn_base": ((2 + streams) * streams,),
        "hc_attn_scale hc_ffn_scale": (3,),
    }


def attention(hparams: HParams, block: Block) -> Table:
    width, length = hparams.width, block.key_length
    queries, keys, values = block.heads * length, block.kv_heads * length, block.kv_heads * block.value_length
    attended, indexed = block.heads * block.value_length, hparams.number("attention.indexer.key_length")
    return {
        "attn_q cross_attn_q": (queries, width),
        "attn_k cross_attn_k": (keys, width),
        "attn_v cross_attn_v": (values, width),
        "attn_qkv vis_attn_qkv": (queries + keys + values, width),
        "attn_output vis_attn_output attn_o cross_attn_o": (width, attended),
        "attn_sinks attn_xsa_alpha": (block.heads,),
        "attn_rel_b cross_attn_rel_b": (hparams.number("attention.relative_buckets_count"), block.heads),
        "attn_ve_gate": (block.kv_heads, width),
        "indexer.q_proj": (hparams.number("attention.indexer.head_count") * indexed, width),
        "indexer.k_proj": (indexed, width),
        "indexer.q_norm indexer.k_norm": (indexed,),
        "attn_q_norm attn_k_norm": (length,),
        # A gate is for each value, or for each head.
        "attn_gate": [(attended, width), (queries, width), (block.heads, width)],
    }


def qk_norm_by_head(hparams: HParams, block: Block) -> Table:
    """Attention in which each head has norms of its own."""
    norms: Table = {"attn_q_norm": (block.heads, block.key_length), "attn_k_norm": (block.kv_heads, block.key_length)}
    return attention(hparams, block) | norms


def qk_norm_across_heads(hparams: HParams, block: Block) -> Table:
    """Attention that normalizes all its queries at once, and all its keys."""
    queries, keys = block.heads * block.key_length, block.kv_heads * block.key_length
    return attention(hparams, block) | {"attn_q_norm": (queries,), "attn_k_norm": (keys,)}


def qk_norm_of_model_width(hparams: HParams, block: Block) -> Table:
    return attention(hparams, block) | {"attn_q_norm attn_k_norm": (hparams.width,)}


def mla(hparams: HParams, block: Block) -> Table:
    """Multi-head latent attention, with the indexer of its sparse form."""
    width, heads, number = hparams.width, block.heads, hparams.number
    suffix = "_swa" if block.window else ""
    rank, query_rank = number(f"attention.kv_lora_rank{suffix}"), number("attention.q_lora_rank")
    key = number(f"attention.key_length_mla{suffix}") or block.key_length
    value = number(f"attention.value_length_mla{suffix}") or block.value_length
    rotated = number(f"rope.dimension_count{suffix}", number("rope.dimension_count", block.key_length))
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


def feed_forward(hparams: HParams, block: Block, *, length: int | None = None, each: int | None = None) -> Table:
    """A dense layer of this `length`, or experts of the length `each`. By default both are as the keys state."""
    width, experts, shared, number = hparams.width, hparams.expert_count, hparams.shared_expert_length, hparams.number
    if length is None:
        length = block.feed_forward
    if each is None:
        each = number("expert_feed_forward_length", block=block.number) or hparams.expert_length
    inner = number("moe_latent_size") or number("expert_latent_length") or width
    chunks = experts // size if (size := number("experts_per_group")) else 0
    chunk = number("expert_chunk_feed_forward_length") or block.key_length
    return {
        "ffn_gate ffn_up channel_mix_key vis_gate vis_up": (length, width),
        "ffn_down channel_mix_value vis_down": (width, length),
        "ffn_sub_norm ffn.act.scales": (length,),
        "ffn_gate_inp": (experts, width),
        "exp_probs_b exp_probs_b_vl": (experts,),
        "ffn_gate_exps ffn_up_exps": (experts, each, inner),
        "ffn_gate_up_exps": (experts, 2 * each, inner),
        "ffn_down_exps": (experts, inner, each),
        "ffn_gate_shexp ffn_up_shexp": (shared, width),
        "ffn_down_shexp": (width, shared),
        "ffn_gate_chexps ffn_up_chexps": (chunks, chunk, width),
        "ffn_down_chexps": (chunks, width, chunk),
        "ffn_latent_down ffn_routed_down": (inner, width),
        "ffn_latent_up ffn_routed_up": (width, inner),
        "ffn_routed_norm ffn_pre_exp_norm ffn_post_exp_norm": (inner,),
    }


def full_length_experts(hparams: HParams, block: Block) -> Table:
    """Each expert has feed_forward_length, whatever else the file states."""
    return feed_forward(hparams, block, each=block.feed_forward)


def fused_gate(hparams: HParams, block: Block) -> Table:
    """The gate is in the same matrix as the up projection."""
    return feed_forward(hparams, block) | {"ffn_up": (2 * block.feed_forward, hparams.width)}


def ssm_sizes(hparams: HParams) -> list[int]:
    """The convolution's kernel, the inner size, the state size, the number of heads and the number of groups."""
    names = "conv_kernel", "inner_size", "state_size", "time_step_rank", "group_count"
    return [hparams.number(f"ssm.{name}") for name in names]


def mamba2(hparams: HParams, block: Block) -> Table:
    kernel, inner, state, heads, groups = ssm_sizes(hparams)
    convolved = inner + 2 * groups * state
    return {
        "ssm_in": (inner + convolved + heads, hparams.width),
        "ssm_conv1d": (convolved, kernel),
        "ssm_a ssm_d": (heads, 1),
        "ssm_dt": (heads,),
        "ssm_norm": (groups, inner // max(groups, 1)),
        "ssm_out": (hparams.width, inner),
    }


def delta_net(hparams: HParams, block: Block, *, length: int | None = None) -> Table:
    """Gated DeltaNet. With `length`, that is the length of all its keys together, and of all its values."""
    width, (kernel, _, state, heads, groups) = hparams.width, ssm_sizes(hparams)
    keys, values = (groups * state, heads * state) if length is None else (length, length)
    convolved = 2 * keys + values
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


def kda(hparams: HParams, block: Block) -> Table:
    """Kimi Delta Attention."""
    width, length = hparams.width, hparams.number("kda.head_dim")
    inner = block.heads * length
    return {
        "attn_q attn_k attn_v ssm_g": (inner, width),
        "attn_qkv": (3 * inner, width),
        "attn_output": (width, inner),
        "ssm_conv1d_q ssm_conv1d_k ssm_conv1d_v": (inner, 1, hparams.number("ssm.conv_kernel")),
        "ssm_beta": (block.heads, width),
        "ssm_norm": (length,),
        "ssm_dt": (inner,),
        "ssm_a": [(block.heads,), (block.heads, 1)],
        "ssm_f_a ssm_g_a": (length, width),
        "ssm_f_b ssm_g_b": (inner, length),
    }


class Shapes(NamedTuple):
    """A rule for each part of a model. A variant is the usual rule's table, with some rows overridden."""

    outside: Callable[[HParams, int], Table] = outside
    residual: Rule = residual
    feed_forward: Rule = feed_forward
    attention: Rule = attention
    recurrent: Rule = mamba2

    def outside_blocks(self, hparams: HParams, vocabulary: int) -> Allowed:
        return _by_name(self.outside(hparams, vocabulary))

    def in_block(self, hparams: HParams, block: Block) -> Allowed:
        rules = [self.residual, self.feed_forward, *[self.attention] * block.attends, *[self.recurrent] * block.recurs]
        return _by_name(*(rule(hparams, block) for rule in rules))


def _by_name(*tables: Table) -> Allowed:
    rows = (row for table in tables for row in table.items())
    return {name: shapes if isinstance(shapes, list) else [shapes] for names, shapes in rows for name in names.split()}
