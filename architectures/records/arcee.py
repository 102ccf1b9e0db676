"""Arcee's dense model, and its mixture of experts (Trinity)."""

from .. import experts
from .. import parts as p
from ..architecture import Architecture, Pruning
from ..experts import Experts
from ..layers import Cycle, Windows
from ..requirements import blocks, moe

RECORDS = (
    Architecture("arcee", p.ATTENTION | p.RMS | p.PLAIN | p.TIED | p.FREQUENCIES | p.FFN_NORM),
    Architecture(
        "afmoe",
        p.QWEN3 | p.EXPERTS | p.COUNTED_SHARED | p.SHARED_COUNT | p.POST_NORMS | p.TIED | p.LEADING_DENSE
        | blocks("attn_gate") | moe("exp_probs_b'"),
        windows=Windows(period=4),
        experts=Experts(shared_length=experts.counted),
        pruning=Pruning(without_rope=Cycle(4)),
    ),
)  # fmt: skip
