"""DeepSeek V4, whose blocks compress several tokens into one cell of the KV cache."""

from .. import cache, experts
from .. import parts as p
from ..architecture import Architecture, Runtime
from ..cache import Cache
from ..experts import Experts
from ..hparams import Block, HParams
from ..layers import Mtp, Windows
from ..requirements import attention, blocks, keys, model, moe
from ..shapes import Shapes, Table

# Blocks that compress by this ratio have an indexer, and windows that overlap.
_INDEXED_RATIO = 4


def _ratio(hparams: HParams, block: Block) -> int:
    return hparams.number("attention.compress_ratios", block=block.number)


def _compressed_attention(hparams: HParams, block: Block) -> Table:
    width, length, number, ratio = hparams.width, block.key_length, hparams.number, _ratio(hparams, block)
    rank, outputs = number("attention.q_lora_rank"), number("attention.output_lora_rank")
    indexed, indexer_heads = number("attention.indexer.key_length"), number("attention.indexer.head_count")
    pooled = length * (2 if ratio == _INDEXED_RATIO else 1)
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
        "indexer.proj": (indexer_heads, width),
        "indexer.attn_q_b": (indexer_heads * indexed, rank),
        "indexer_compressor_kv indexer_compressor_gate": (2 * indexed, width),
        "indexer_compressor_ape": (ratio, 2 * indexed),
        "indexer_compressor_norm": (indexed,),
    }


def _cell_length(hparams: HParams, block: Block) -> int:
    is_indexed = _ratio(hparams, block) == _INDEXED_RATIO
    return block.key_length + (hparams.number("attention.indexer.key_length") if is_indexed else 0)


def _kv_values(hparams: HParams, block: Block, context: int) -> int:
    """The keys in the sliding window, and the compressed cells of the whole context."""
    ratio = _ratio(hparams, block)
    compressed = cache.padded(-(-cache.padded(context) // ratio)) if ratio else 0
    return cache.cells(block, context) * block.key_length + compressed * _cell_length(hparams, block)


def _state_values(hparams: HParams, block: Block) -> int:
    """The tokens that wait to be compressed."""
    ratio = _ratio(hparams, block)
    return 2 * ratio * _cell_length(hparams, block) * (4 if ratio == _INDEXED_RATIO else 1)


RECORDS = (
    Architecture(
        "deepseek4",
        p.HYPER_CONNECTIONS | p.MTP | p.EXPERTS | p.SHARED | p.RMS | p.LOW_RANK_QUERY | p.INDEXER_SIZES
        | p.SHARED_COUNT | p.WINDOW | p.UNTIED | p.HEADS | p.GATING | p.FFN_NORM
        | keys("attention.compress_ratios attention.compress_rope_freq_base attention.output_group_count")
        | keys("attention.output_lora_rank attention.q_lora_rank expert_weights_norm expert_weights_scale")
        | keys("hash_layer_count hyper_connection.sinkhorn_iterations swiglu_clamp_exp")
        | model("output_hc_base output_hc_fn output_hc_scale")
        | blocks("attn_kv attn_norm attn_output_a attn_output_b attn_sinks ffn_gate_tid2eid?")
        | blocks.together("attn_compressor_ape attn_compressor_gate attn_compressor_kv attn_compressor_norm")
        | blocks.together(
            "indexer_compressor_ape indexer_compressor_gate indexer_compressor_kv indexer_compressor_norm"
        ) | blocks("attn_compressor_kv", when="attention.compress_ratios") | attention("attn_kv_a_norm")
        | attention.together("indexer.attn_q_b indexer.proj") | moe("exp_probs_b'? exp_probs_b_vl'?"),
        runtime=Runtime.NEWER_LLAMA_CPP,
        windows=Windows(period=0),
        experts=Experts(shared_length=experts.counted),
        mtp=Mtp(counted_only_if_present=True),
        uneven_blocks=True,
        shapes=Shapes(attention=_compressed_attention),
        cache=Cache(kv_values=_kv_values, state_values=_state_values),
    ),
    Architecture("deepseek41", runtime=Runtime.NEWER_LLAMA_CPP),
)  # fmt: skip
