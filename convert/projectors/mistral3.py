"""Mistral 3: Pixtral's tower, with each square of patches merged into one token before it is projected."""

from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Any

from ...formats.metadata import Metadata
from ...quant.errors import warn
from ..mapping import decoder, pixtral, siglip, towers
from ..mapping.rules import Rule
from ..projector import Encoder, Projector


@dataclass(frozen=True, kw_only=True)
class Mistral3VisionConfig(pixtral.PixtralConfig):
    spatial_merge_size: int = 2
    text_config: dict[str, Any] = field(default_factory=dict)


def metadata(c: Mistral3VisionConfig) -> Metadata:
    if (eps := c.text_config.get("rms_norm_eps")) not in (None, c.layer_norm_eps):
        cause = f"llama.cpp normalizes patches for merging with {c.layer_norm_eps}, and transformers with {eps!r:.40}"
        warn("runtime-differs", "rms_norm_eps", cause)
    return towers.ACTIVATIONS[c.hidden_act]


def rules(c: Mistral3VisionConfig) -> Iterator[Rule]:
    merger = (c.hidden_size, c.hidden_size * c.spatial_merge_size**2)
    yield from pixtral.rules(c)
    yield decoder.norm("multi_modal_projector.norm", "mm.input_norm", c.hidden_size)
    yield decoder.linear("multi_modal_projector.patch_merger.merging_layer", "mm.patch_merger", merger)


PROJECTORS = [
    Projector(
        architectures=("mistral3", "Mistral3ForConditionalGeneration", "Mistral3Model"),
        encoders=(
            Encoder(
                modality="vision",
                target="pixtral",
                modules=("vision_tower", "multi_modal_projector"),
                config=Mistral3VisionConfig,
                outer_settings=(*pixtral.OUTER_SETTINGS, "spatial_merge_size", "text_config"),
                token_ids=pixtral.token_ids,
                keys=siglip.KEYS | {"vision.spatial_merge_size": "spatial_merge_size"},
                metadata=metadata,
                preprocessing=pixtral.preprocessing,
                rules=rules,
            ),
        ),
    )
]
