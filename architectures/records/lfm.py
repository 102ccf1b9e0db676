"""Liquid AI's hybrids of short convolutions and attention."""

from .. import parts as p
from .. import shapes
from ..architecture import Architecture, Runtime
from ..hparams import Block, HParams
from ..layers import Recurrence, Recurs, Windows
from ..requirements import attention, blocks, dense, keys, model, moe
from ..shapes import Shapes, Table

_LFM2 = (
    p.EMBEDDED | p.RMS_EPSILON | model("token_embd_norm") | p.ATTENTION | p.QK_NORM | p.SHORT_CONVOLUTION | p.FFN_NORM
    | p.GATED
)  # fmt: skip


def _short_convolution(hparams: HParams, block: Block) -> Table:
    width = hparams.width
    return {
        "shortconv.conv": (width, hparams.number("shortconv.l_cache")),
        "shortconv.in_proj": (3 * width, width),
        "shortconv.out_proj": (width, width),
    }


RECORDS = (
    Architecture(
        "lfm2",
        _LFM2 | p.TIED | model("dense_2+?")
        | model("cls+ cls.norm+ cls.output+ token_types", when="decision.block_count")
        | blocks.together("attn_norm' attn_output' ffn_norm'")
        | blocks("attn_output? attn_qkv+?", when="decision.block_count") | dense.together("ffn_down' ffn_up'"),
        windows=Windows(period=0),
        recurrence=Recurrence(Recurs.WITHOUT_KV_HEADS),
        uneven_blocks=True,
        shapes=Shapes(recurrent=_short_convolution),
    ),
    Architecture(
        "lfm2moe",
        _LFM2 | p.EXPERTS | p.TIED | p.GATING | p.EXPERT_LENGTH | p.LEADING_DENSE | model("dense_2+?")
        | moe("exp_probs_b'"),
        recurrence=Recurrence(Recurs.WITHOUT_KV_HEADS),
        shapes=Shapes(recurrent=_short_convolution),
    ),
    Architecture(
        "lfm3",
        p.QWEN3 | p.SHORT_CONVOLUTION | p.WINDOW_FLAGS | p.TIED | p.FREQUENCIES | keys("rope.freq_base_swa")
        | blocks.together("post_attention_norm post_ffw_norm") | attention("attn_gate"),
        runtime=Runtime.NEWER_LLAMA_CPP,
        windows=Windows(),
        recurrence=Recurrence(Recurs.WITHOUT_KV_HEADS),
        shapes=Shapes(outside=shapes.whole_head_rope_factors, recurrent=_short_convolution),
    ),
)  # fmt: skip
