"""Meta's Llama. Files of Mistral 7B, Mixtral and many others have its name too."""

from .. import parts as p
from .. import shapes
from ..architecture import Architecture, Faults, Pruning, Quantizing
from ..experts import Experts
from ..hparams import HParams
from ..layers import Cycle, Windows
from ..requirements import keys
from ..shapes import Shapes


def whole_head_rotates(hparams: HParams) -> Faults:
    length = next((block.key_length for block in hparams.blocks if block.attends), None)
    if length is not None and (rotated := hparams.number("rope.dimension_count", length)) != length:
        yield "rope.dimension_count", f"it is {rotated}, and the heads are {length} long"


RECORDS = (
    Architecture(
        "llama",
        p.DENSE_OR_MOE_LLAMA | p.TIED,
        key_faults=whole_head_rotates,
        shapes=Shapes(feed_forward=shapes.full_length_experts),
        quantizing=Quantizing(layers_of_70b=80, gqa_in_70b=True),
    ),
    Architecture(
        "llama-embed",
        p.DENSE_OR_MOE_LLAMA | p.TIED,
        key_faults=whole_head_rotates,
        shapes=Shapes(feed_forward=shapes.full_length_experts),
    ),
    Architecture(
        "llama4",
        p.MIXTRAL | p.SHARED | p.GATED | p.TIED | p.FREQUENCIES | p.EXPERT_LENGTH | keys("interleave_moe_layer_step"),
        windows=Windows(period=4, default=8192, fixed=8192),
        experts=Experts(shared_length=lambda hparams: hparams.expert_length),
        pruning=Pruning(without_rope=Cycle(4), rope_unless_windowed=True),
    ),
)  # fmt: skip
