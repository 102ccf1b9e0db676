"""Ai2's OLMo. OLMo 3 is an olmo2."""

from .. import parts as p
from .. import shapes
from ..architecture import Architecture, Quantizing
from ..layers import Windows
from ..shapes import Shapes

RECORDS = (
    Architecture(
        "olmo",
        p.FUSABLE | p.GATED | p.TIED | p.EPSILON | p.EMBEDDED,
        quantizing=Quantizing(layers_of_70b=80),
    ),
    Architecture(
        "olmo2",
        p.OLMO2 | p.UNTIED,
        windows=Windows(period=4),
        shapes=Shapes(attention=shapes.qk_norm_across_heads),
    ),
    Architecture(
        "olmoe",
        p.MIXTRAL | p.QK_NORM | p.UNTIED,
        shapes=Shapes(feed_forward=shapes.full_length_experts, attention=shapes.qk_norm_of_model_width),
    ),
)  # fmt: skip
