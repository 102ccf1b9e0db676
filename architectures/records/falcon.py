"""TII's Falcon."""

from .. import parts as p
from ..architecture import Architecture, Quantizing
from ..layers import Recurrence, Recurs
from ..requirements import blocks, recurrent
from .llama import whole_head_rotates

RECORDS = (
    Architecture(
        "falcon",
        p.LAYER_NORM | p.FUSED_ATTENTION | p.PLAIN | p.TIED | blocks("attn_norm' attn_norm_2+?"),
        key_faults=whole_head_rotates,
        quantizing=Quantizing(falcon_rules=True),
    ),
    Architecture(
        "falcon-h1",
        p.MAMBA2 | p.FUSABLE | p.RMS | p.GATED | p.FFN_BIASES | p.TIED | p.OUTPUT_BIAS | p.FREQUENCIES
        | blocks("ffn_norm!") | recurrent("ssm_conv1d'? ssm_norm?"),
        recurrence=Recurrence(Recurs.BESIDE_ATTENTION),
    ),
)  # fmt: skip
