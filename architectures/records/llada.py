"""Diffusion language models, which see their whole input at once."""

from .. import cache
from .. import parts as p
from ..architecture import Architecture
from ..experts import Experts
from ..requirements import model

RECORDS = (
    Architecture("llada", p.LLAMA | p.FFN_BIASES | p.TIED | p.OUTPUT_BIAS | p.FREQUENCIES, cache=cache.NONE),
    Architecture(
        "llada-moe",
        p.MIXTRAL | p.QK_NORM | p.UNTIED,
        experts=Experts(divide_feed_forward=True),
        cache=cache.NONE,
    ),
    Architecture("dream", p.LLAMA | p.TIED | model("output'?"), cache=cache.NONE),
    Architecture("rnd1", p.MIXTRAL | p.QK_NORM | p.TIED, experts=Experts(divide_feed_forward=True), cache=cache.NONE),
)  # fmt: skip
