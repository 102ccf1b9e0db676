"""Baidu's ERNIE 4.5, and PaddleOCR's text model."""

from .. import parts as p
from ..architecture import Architecture
from ..requirements import keys, moe

RECORDS = (
    Architecture("ernie4_5", p.LLAMA | p.TIED | p.OUTPUT_BIAS | keys("rope.dimension_sections?")),
    Architecture(
        "ernie4_5-moe",
        p.LLAMA | p.SIZED_SHARED | p.ROUTER | p.TIED | p.OUTPUT_BIAS | p.EXPERT_LENGTH | p.LEADING_DENSE
        | keys("interleave_moe_layer_step rope.dimension_sections?") | moe("exp_probs_b'? ffn_gate_exps?"),
    ),
    Architecture("paddleocr", p.LLAMA | p.TIED | p.OUTPUT_BIAS | keys("rope.dimension_sections?")),
)  # fmt: skip
