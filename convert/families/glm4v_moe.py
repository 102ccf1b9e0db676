"""The text model of GLM-4.5V and 4.6V: GLM-4-MoE with M-RoPE."""

from dataclasses import dataclass

from ..family import Family
from ..mapping import experts, mrope, mtp
from . import glm4_moe, glm4v


@dataclass(frozen=True, kw_only=True)
class Glm4vMoeConfig(glm4_moe.Glm4MoeConfig):
    vocab_size: int = 151424
    max_position_embeddings: int = 65536
    attention_bias: bool = True


FAMILIES = [
    Family(
        name="GLM-4V-MoE",
        architectures=("glm4v_moe_text", "Glm4vMoeForConditionalGeneration", "Glm4vMoeModel", "glm4v_moe"),
        target="glm4moe",
        config=Glm4vMoeConfig,
        keys=experts.GROUPED_KEYS,
        metadata=lambda c: glm4_moe.metadata(c) | mrope.in_blocks(c, glm4v.SECTIONS),
        rules=glm4_moe.rules,
        tensor_metadata=mtp.layer_counts,
        restore=lambda file: mrope.restored(file, glm4_moe.restore(file)),
        unexported=mrope.WITH_TOWER_ONLY,
        recognises=mrope.is_used,
    )
]
