"""Mamba, and AI21's hybrid of it, Jamba."""

from .. import experts, shapes
from .. import parts as p
from ..architecture import Architecture
from ..experts import Experts
from ..hparams import Block, HParams
from ..layers import Recurrence, Recurs
from ..requirements import blocks, moe, recurrent
from ..shapes import Shapes, Table


def _mamba(hparams: HParams, block: Block) -> Table:
    kernel, inner, state, rank, _ = shapes.ssm_sizes(hparams)
    return {
        "ssm_in": (2 * inner, hparams.width),
        "ssm_conv1d": (inner, kernel),
        "ssm_x": (rank + 2 * state, inner),
        "ssm_dt": (inner, rank),
        "ssm_a": (inner, state),
        "ssm_d": (inner,),
        "ssm_dt_norm": (rank,),
        "ssm_b_norm ssm_c_norm": (state,),
        "ssm_out": (hparams.width, inner),
    }


RECORDS = (
    Architecture(
        "mamba",
        p.MAMBA | p.RMS | p.TIED,
        recurrence=Recurrence(Recurs.INSTEAD_OF_ATTENTION),
        shapes=Shapes(recurrent=_mamba),
    ),
    Architecture(
        "mamba2",
        p.MAMBA2 | p.RMS | p.TIED | recurrent("ssm_conv1d' ssm_norm"),
        recurrence=Recurrence(Recurs.INSTEAD_OF_ATTENTION),
    ),
    Architecture(
        "jamba",
        p.LLAMA | p.MAMBA | p.TIED | blocks("ffn_gate_inp?") | recurrent("ssm_b_norm ssm_c_norm ssm_dt_norm")
        | moe("ffn_down_exps ffn_gate_exps ffn_up_exps"),
        recurrence=Recurrence(Recurs.WITHOUT_KV_HEADS),
        experts=Experts(in_block=experts.by_router),
        shapes=Shapes(feed_forward=shapes.full_length_experts, recurrent=_mamba),
    ),
)  # fmt: skip
