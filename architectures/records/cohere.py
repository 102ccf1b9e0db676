"""Cohere's Command and Aya."""

from .. import parts as p
from .. import shapes
from ..architecture import Architecture, Runtime
from ..layers import Windows
from ..requirements import attention, keys, model
from ..shapes import Shapes

RECORDS = (
    Architecture("cohere2", p.PARALLEL | p.WINDOW | keys("logit_scale"), windows=Windows(period=4)),
    Architecture(
        "cohere2moe",
        p.ATTENTION | p.MTP | p.FUSABLE_EXPERTS | p.GATED | p.COUNTED_SHARED | p.WINDOW | p.TIED | p.EXPERT_LENGTH
        | p.EMBEDDED | keys("leading_dense_block_count logit_scale") | model("output_norm"),
        runtime=Runtime.NEWER_LLAMA_CPP,
        windows=Windows(period=4, full_first=True),
    ),
    Architecture(
        "command-r",
        p.PARALLEL | attention.together("attn_k_norm attn_q_norm"),
        shapes=Shapes(attention=shapes.qk_norm_by_head),
    ),
)  # fmt: skip
