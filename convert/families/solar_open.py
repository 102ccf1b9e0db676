"""Solar Open: GLM-4.5 with experts in every layer, and RoPE on the whole of each head."""

from dataclasses import dataclass

from ..family import Family, classes
from ..mapping import experts, mtp
from . import glm4_moe


@dataclass(frozen=True, kw_only=True)
class SolarOpenConfig(glm4_moe.Glm4MoeConfig):
    FIXED = glm4_moe.Glm4MoeConfig.FIXED | {"first_k_dense_replace": 0, "use_qk_norm": False}

    vocab_size: int = 196608
    num_hidden_layers: int = 48
    num_attention_heads: int = 64
    head_dim: int | None = 128
    rope_theta: float = 1e6
    partial_rotary_factor: float = 1.0
    moe_intermediate_size: int = 1280
    first_k_dense_replace: int = 0


FAMILIES = [
    Family(
        name="Solar Open",
        architectures=classes("solar_open", "SolarOpen"),
        target="glm4moe",
        config=SolarOpenConfig,
        keys=experts.GROUPED_KEYS,
        metadata=glm4_moe.metadata,
        rules=glm4_moe.rules,
        tensor_metadata=mtp.layer_counts,
    )
]
