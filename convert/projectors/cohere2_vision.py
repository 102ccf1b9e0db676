"""Command A Vision: SigLIP over tiles, with squares of patches side by side through a gated MLP."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path

from ...formats.metadata import Metadata
from ..mapping import decoder, images, siglip, wrappers
from ..mapping.rules import Rule
from ..projector import Encoder, Projector


@dataclass(frozen=True, kw_only=True)
class Cohere2VisionConfig(siglip.SiglipConfig):
    FIXED = siglip.SiglipConfig.FIXED | {"downsample_factor": (2, 3, 4)}

    downsample_factor: int = 2
    alignment_intermediate_size: int = 36864


@dataclass(frozen=True, kw_only=True)
class Cohere2Processor(images.ClipProcessor):
    BUILT_IN = {"resample": images.BICUBIC}

    crop_to_patches: bool = True
    max_patches: int = 12


def preprocessing(c: Cohere2VisionConfig, folders: Sequence[Path]) -> Metadata:
    with images.reading(Cohere2Processor, folders, c.image_size) as (_, processor):
        return processor.normalization() | images.tile_counts(
            1, processor.max_patches if processor.crop_to_patches else 1
        )


def rules(c: Cohere2VisionConfig) -> Iterator[Rule]:
    c.require_multiple("patches_per_side", c.downsample_factor)
    c.require_multiple("alignment_intermediate_size", 2)
    merged, gate_and_up = c.hidden_size * c.downsample_factor**2, c.alignment_intermediate_size
    yield from siglip.rules(c, "vision_tower")
    yield decoder.linear("multi_modal_projector.linear_1", "mm.1", (gate_and_up, merged), bias=True)
    yield decoder.linear("multi_modal_projector.linear_2", "mm.2", (c.text_hidden_size, gate_and_up // 2), bias=True)


VISION = Encoder(
    modality="vision",
    target="cohere2v",
    modules=("vision_tower", "multi_modal_projector"),
    config=Cohere2VisionConfig,
    outer_settings=("downsample_factor", "alignment_intermediate_size"),
    keys=siglip.KEYS | {"vision.projector.scale_factor": "downsample_factor"},
    metadata=siglip.metadata,
    preprocessing=preprocessing,
    rules=rules,
)
PROJECTORS = [Projector(architectures=wrappers.COHERE2_VISION.architectures, encoders=(VISION,))]
