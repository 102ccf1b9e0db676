"""OpenBMB's MiniCPM, and PLM, which has the same MLA."""

from .. import parts as p
from .. import shapes
from ..architecture import Architecture
from ..requirements import attention, keys
from ..shapes import Shapes

RECORDS = (
    Architecture("minicpm", p.DENSE_OR_MOE_LLAMA | p.TIED, shapes=Shapes(feed_forward=shapes.full_length_experts)),
    Architecture(
        "minicpm3",
        p.MLA | p.RMS | p.LOW_RANK_QUERY | p.GATED | p.LONG_ROPE | p.TIED | p.FFN_NORM | keys("attention.q_lora_rank")
        | attention("attn_kv_b"),
        shapes=Shapes(attention=shapes.mla),
    ),
    Architecture(
        "plm",
        p.MLA | p.RMS | p.PLAIN | p.FFN_NORM | attention("attn_kv_b attn_q"),
        shapes=Shapes(attention=shapes.mla),
    ),
)  # fmt: skip
