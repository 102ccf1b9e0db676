"""Gemma 3: SigLIP, whose patches are average-pooled, normalized and projected by one matrix."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path

from ...formats.metadata import Metadata
from ..mapping import decoder, images, siglip
from ..mapping.config import invalid
from ..mapping.rules import Rule, Weight
from ..mapping.steps import Add
from ..projector import Encoder, Projector


@dataclass(frozen=True, kw_only=True)
class Gemma3VisionConfig(siglip.SiglipConfig):
    mm_tokens_per_image: int = 256

    @property
    def pooling_kernel(self) -> int:
        side = math.isqrt(self.mm_tokens_per_image)
        if not side or side * side != self.mm_tokens_per_image or self.patches_per_side % side:
            cause = f"{self.patches_per_side} by {self.patches_per_side} patches cannot be pooled evenly"
            raise invalid(f"{cause} into mm_tokens_per_image = {self.mm_tokens_per_image}")
        return self.patches_per_side // side


def preprocessing(c: Gemma3VisionConfig, folders: Sequence[Path]) -> Metadata:
    return images.fixed_size(images.ImageProcessor, folders, c.image_size)


def rules(c: Gemma3VisionConfig) -> Iterator[Rule]:
    projection = (c.hidden_size, c.text_hidden_size)
    yield from siglip.rules(c, "vision_tower", swaps_square_mlp=True)
    yield decoder.norm("multi_modal_projector.mm_soft_emb_norm", "mm.soft_emb_norm", c.hidden_size, [Add(1)])
    yield Weight("multi_modal_projector.mm_input_projection_weight", "mm.input_projection.weight", projection)


PROJECTORS = [
    Projector(
        architectures=("gemma3", "Gemma3ForConditionalGeneration", "Gemma3Model"),
        encoders=(
            Encoder(
                modality="vision",
                target="gemma3",
                modules=("vision_tower", "multi_modal_projector"),
                config=Gemma3VisionConfig,
                outer_settings=("mm_tokens_per_image",),
                keys=siglip.KEYS | {"vision.projector.scale_factor": "pooling_kernel"},
                metadata=siglip.metadata,
                preprocessing=preprocessing,
                rules=rules,
            ),
        ),
    )
]
