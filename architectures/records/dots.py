"""Rednote's dots."""

from .. import cache, experts, shapes
from .. import parts as p
from ..architecture import Architecture, Runtime
from ..cache import Cache
from ..experts import Experts
from ..layers import Mtp, Windows
from ..requirements import attention, blocks, keys, moe, mtp
from ..shapes import Shapes

RECORDS = (
    Architecture(
        "dots1",
        p.QWEN3 | p.EXPERTS | p.SHARED | p.SHARED_COUNT | p.UNTIED | p.LEADING_DENSE | moe("exp_probs_b'?"),
        experts=Experts(shared_length=experts.counted),
    ),
    Architecture(
        "dots3note",
        p.MLA | p.INDEXER | p.EXPERTS | p.SHARED | p.RMS | p.LOW_RANK_QUERY | p.INDEXER_SIZES | p.GATED
        | p.WINDOW_FLAGS | p.SHARED_COUNT | p.MLA_LENGTHS | p.ABSORBED | p.TIED | p.GATING | p.FFN_NORM
        | keys("attention.indexer.types attention.key_length_mla_swa attention.kv_lora_rank_swa")
        | keys("attention.q_lora_rank attention.value_length_mla_swa leading_dense_block_count")
        | keys("rope.freq_base_swa") | blocks("attn_gate") | attention("attn_k_norm") | moe("exp_probs_b'")
        | mtp("nextn.eh_proj nextn.embed_tokens nextn.enorm nextn.hnorm nextn.shared_head_norm"),
        runtime=Runtime.NEWER_LLAMA_CPP,
        windows=Windows(),
        experts=Experts(shared_length=experts.counted),
        mtp=Mtp(own_layout=True),
        uneven_blocks=True,
        shapes=Shapes(attention=shapes.mla),
        cache=Cache(indexer_vectors=cache.where_indexed),
    ),
)  # fmt: skip
