"""Preferred Networks' PLaMo."""

from .. import parts as p
from .. import shapes
from ..architecture import Architecture
from ..hparams import Block, HParams
from ..layers import Recurrence, Recurs, Windows
from ..requirements import blocks, recurrent
from ..shapes import Shapes, Table


def _mamba(hparams: HParams, block: Block) -> Table:
    """Mamba's projections, with Mamba-2's one decay for each head."""
    kernel, inner, state, heads, _ = shapes.ssm_sizes(hparams)
    rank = max(64, hparams.width // 16)
    return {
        "ssm_in": (2 * inner, hparams.width),
        "ssm_conv1d": (inner, kernel),
        "ssm_x": (rank + 2 * state, inner),
        "ssm_dt": (heads, rank),
        "ssm_a ssm_d": (heads,),
        "ssm_dt_norm": (rank,),
        "ssm_b_norm ssm_c_norm": (state,),
        "ssm_out": (hparams.width, inner),
    }


RECORDS = (
    Architecture("plamo", p.ATTENTION | p.RMS | p.GATED | p.UNTIED),
    Architecture(
        "plamo2",
        p.MAMBA2 | p.RMS | p.FUSED_ATTENTION | p.QK_NORM | p.PLAIN | p.TIED | p.FFN_NORM
        | blocks("post_attention_norm! post_ffw_norm!")
        | recurrent("ssm_b_norm! ssm_c_norm! ssm_dt ssm_dt_norm! ssm_x"),
        recurrence=Recurrence(Recurs.WITHOUT_KV_HEADS),
        shapes=Shapes(feed_forward=shapes.fused_gate, attention=shapes.qk_norm_by_head, recurrent=_mamba),
    ),
    Architecture(
        "plamo3",
        p.FUSED_ATTENTION | p.RMS | p.QK_NORM | p.PLAIN | p.TIED | p.FFN_NORM
        | blocks("post_attention_norm! post_ffw_norm!"),
        windows=Windows(period=8),
        shapes=Shapes(feed_forward=shapes.fused_gate),
    ),
)  # fmt: skip
