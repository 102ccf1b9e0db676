"""The language model of Gemma 4's unified 12B: Gemma 4 with neither experts nor per-layer embeddings."""

from dataclasses import dataclass, replace

from ..family import classes
from . import gemma4


@dataclass(frozen=True, kw_only=True)
class Gemma4UnifiedConfig(gemma4.Gemma4Config):
    FIXED = gemma4.Gemma4Config.FIXED | {"hidden_size_per_layer_input": 0, "enable_moe_block": False}

    max_position_embeddings: int = 262144
    sliding_window: int = 1024
    hidden_size_per_layer_input: int = 0
    use_bidirectional_attention: bool | str | None = "vision"


FAMILIES = [
    replace(
        gemma4.FAMILIES[0],
        name="Gemma 4 Unified",
        architectures=classes("gemma4_unified_text", "Gemma4Unified", "Gemma4UnifiedForConditionalGeneration"),
        config=Gemma4UnifiedConfig,
        restore=None,
    )
]
