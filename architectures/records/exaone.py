"""LG's EXAONE."""

from .. import experts
from .. import parts as p
from ..architecture import Architecture, Pruning
from ..experts import Experts
from ..layers import Mtp, Windows
from ..requirements import moe, mtp

RECORDS = (
    Architecture("exaone", p.LLAMA | p.TIED | p.FREQUENCIES),
    Architecture(
        "exaone4",
        p.OLMO2 | p.TIED | p.FREQUENCIES | mtp("nextn.eh_proj nextn.enorm nextn.hnorm nextn.shared_head_norm?"),
        windows=Windows(period=4, default=4096, only_at_depth=64),
        mtp=Mtp(mandatory=True),
        pruning=Pruning(by_depth=("sliding window", (64,))),
    ),
    Architecture(
        "exaone-moe",
        p.QWEN3 | p.MTP | p.EXPERTS | p.SHARED | p.WINDOW | p.UNTIED | p.GATING | p.FREQUENCIES | p.EXPERT_LENGTH
        | p.LEADING_DENSE | moe("exp_probs_b'?"),
        windows=Windows(period=4),
        experts=Experts(shared_length=experts.stated_or_one_expert),
        mtp=Mtp(mandatory=True, own_layout=True),
    ),
)  # fmt: skip
