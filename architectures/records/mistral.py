"""Mistral's models with names of their own. The earlier ones are in `llama`, and mistral4 is in `deepseek`."""

from .. import cache, experts, shapes
from .. import parts as p
from ..architecture import Architecture, Runtime
from ..cache import Cache
from ..experts import Experts
from ..hparams import Block, HParams
from ..requirements import attention, blocks, keys, own_cache
from ..shapes import Shapes, Table


def _mla_with_or_without_rope(hparams: HParams, block: Block) -> Table:
    """In a block without RoPE, the whole key comes out of the latent."""
    table, rank = shapes.mla(hparams, block), hparams.number("attention.kv_lora_rank")
    if hparams.number("attention.rope_pattern", 1, block.number):
        return table
    key = hparams.number("attention.key_length_mla")
    return table | {"attn_kv_a_mqa": (rank, hparams.width), "attn_k_b": (block.heads, rank, key)}


RECORDS = (
    Architecture(
        "mistral3",
        p.DENSE_OR_MOE_LLAMA | p.TIED | blocks.together("ffn_norm_ada_down ffn_norm_ada_up"),
        shapes=Shapes(feed_forward=shapes.full_length_experts),
    ),
    Architecture(
        "mistral-large4",
        p.LEADING_DENSE | p.EXPERTS | p.SHARED | p.RMS | p.INDEXER_SIZES | p.SHARED_COUNT | p.MLA_LENGTHS | p.ABSORBED
        | p.UNTIED | p.HEADS | p.GATING | p.FREQUENCIES | p.FFN_NORM | p.EPSILON | keys("attention.kv_lora_rank")
        | blocks("attn_norm attn_ssmax+") | attention("attn_output attn_q")
        | attention.together(
            "indexer.attn_k indexer.attn_q_b indexer.k_norm+ indexer.proj indexer.q_norm+ indexer.ssmax+"
        ) | attention("indexer.attn_k", when="attention.indexer.types") | own_cache("attn_kv_a_mqa attn_kv_a_norm"),
        runtime=Runtime.NEWER_LLAMA_CPP,
        experts=Experts(shared_length=experts.counted),
        uneven_blocks=True,
        shapes=Shapes(attention=_mla_with_or_without_rope),
        cache=Cache(indexer_vectors=cache.where_indexed),
    ),
)  # fmt: skip
