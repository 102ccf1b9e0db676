"""MiniMax."""

from .. import experts, shapes
from .. import parts as p
from ..architecture import Architecture, Runtime
from ..cache import Cache
from ..experts import Experts
from ..hparams import Block, HParams
from ..layers import Recurrence, Recurs
from ..requirements import attention, blocks, keys, moe, recurrent
from ..shapes import Shapes, Table


def _lightning_attention(hparams: HParams, block: Block) -> Table:
    width, inner = hparams.width, block.heads * block.key_length
    return {"attn_qkv": (3 * inner, width), "attn_gate": (inner, width), "attn_norm_2": (inner,)}


def _indexed_after_dense_blocks(hparams: HParams, block: Block) -> int:
    by_default = block.number >= hparams.number("leading_dense_block_count")
    return min(hparams.number("attention.indexer.types", by_default, block.number), 1)


RECORDS = (
    Architecture(
        "minimax-01",
        p.ROUTER | p.RMS | p.TIED | p.HEADS | p.FFN_NORM | keys("residual_scale") | blocks("attn_norm attn_output")
        | attention("attn_k attn_q attn_v attn_k'? attn_q'? attn_qkv+? attn_v'?")
        | recurrent("attn_gate attn_norm_2 attn_qkv") | moe("ffn_gate_exps?"),
        runtime=Runtime.NEWER_LLAMA_CPP,
        recurrence=Recurrence(Recurs.BETWEEN_ATTENTION, interval=8),
        shapes=Shapes(feed_forward=shapes.full_length_experts, recurrent=_lightning_attention),
        cache=Cache(state_values=lambda _, block: block.heads * block.key_length**2 if block.recurs else 0),
    ),
    Architecture(
        "minimax-m2",
        p.MIXTRAL | p.QK_NORM | p.UNTIED | p.EXPERT_LENGTH | moe("exp_probs_b'"),
        shapes=Shapes(feed_forward=shapes.full_length_experts, attention=shapes.qk_norm_across_heads),
    ),
    Architecture(
        "minimax-m3",
        p.QWEN3 | p.EXPERTS | p.SHARED | p.INDEXER_SIZES | p.SHARED_COUNT | p.UNTIED | p.GATING | p.LEADING_DENSE
        | keys("attention.indexer.block_size attention.indexer.local_blocks")
        | attention.together("indexer.k_norm indexer.k_proj indexer.q_norm indexer.q_proj") | moe("exp_probs_b'"),
        runtime=Runtime.NEWER_LLAMA_CPP,
        experts=Experts(shared_length=experts.counted),
        uneven_blocks=True,
        cache=Cache(
            indexer_vectors=_indexed_after_dense_blocks,
            scores=lambda hparams: 3 * hparams.number("attention.indexer.head_count"),
        ),
    ),
)  # fmt: skip
