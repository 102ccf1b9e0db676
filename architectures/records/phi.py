"""Microsoft's Phi."""

from .. import parts as p
from .. import shapes
from ..architecture import Architecture
from ..requirements import attention, blocks, dense, model
from ..shapes import Shapes

RECORDS = (
    Architecture("phi2", p.BIASED | p.UNTIED | model("output'") | dense("ffn_up'")),
    Architecture(
        "phi3",
        p.ATTENTION | p.RMS | p.PLAIN | p.LONG_ROPE | p.TIED | p.FFN_NORM,
        shapes=Shapes(feed_forward=shapes.fused_gate),
    ),
    Architecture(
        "phimoe",
        p.MIXTRAL | p.LONG_ROPE | p.UNTIED | model("output' output_norm'") | blocks("attn_norm' ffn_norm'")
        | attention("attn_output'"),
        shapes=Shapes(outside=shapes.whole_head_rope_factors, feed_forward=shapes.full_length_experts),
    ),
)  # fmt: skip
