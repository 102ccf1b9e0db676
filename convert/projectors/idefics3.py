"""Idefics3 and SmolVLM: SigLIP over tiles, with squares of patches side by side through one matrix."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from ...formats.metadata import Metadata
from ...quant.errors import warn
from ..mapping import decoder, images, siglip, wrappers
from ..mapping.config import unsupported
from ..mapping.rules import Rule
from ..projector import Encoder, Projector


@dataclass(frozen=True, kw_only=True)
class Idefics3VisionConfig(siglip.SiglipConfig):
    # The class decides the tower, whatever type this section states.
    FIXED = {name: value for name, value in siglip.SiglipConfig.FIXED.items() if name != "model_type"}
    HARMLESS = ("size", "use_base_siglip")

    hidden_size: int = 1152
    num_attention_heads: int = 16
    patch_size: int = 32
    scale_factor: int = 2


@dataclass(frozen=True, kw_only=True)
class Idefics3Processor(images.ImageProcessor):
    BUILT_IN = {"resample": images.LANCZOS, "do_resize": True, "do_image_splitting": True}

    size: dict[str, Any] | int = 4 * 364
    max_image_size: dict[str, Any] | int = 364


def preprocessing(c: Idefics3VisionConfig, folders: Sequence[Path]) -> Metadata:
    with images.reading(Idefics3Processor, folders) as (path, processor):
        edge, tile = images.longest_edge(processor.size), images.longest_edge(processor.max_image_size)
        if tile != c.image_size:
            warn("runtime-differs", path, f"max_image_size is {tile}, but llama.cpp cuts tiles of {c.image_size}")
        if edge <= c.image_size:
            warn("runtime-differs", path, "an image fits one tile, which llama.cpp encodes again as the overview")
        return processor.normalization() | {"vision.preproc_image_size": edge}


def rules(c: Idefics3VisionConfig) -> Iterator[Rule]:
    if c.scale_factor == 1:
        raise unsupported("scale_factor is 1", "llama.cpp needs at least 2")
    c.require_multiple("patches_per_side", c.scale_factor)
    projection = (c.text_hidden_size, c.hidden_size * c.scale_factor**2)
    yield from siglip.rules(c, "vision_model", swaps_square_mlp=True)
    yield decoder.linear("connector.modality_projection.proj", "mm.model.fc", projection)


VISION = Encoder(
    modality="vision",
    target="idefics3",
    modules=("vision_model", "connector"),
    config=Idefics3VisionConfig,
    outer_settings=("scale_factor",),
    keys=siglip.KEYS | {"vision.projector.scale_factor": "scale_factor"},
    metadata=siglip.metadata,
    preprocessing=preprocessing,
    rules=rules,
)
PROJECTORS = [
    Projector(architectures=wrapper.architectures, encoders=(VISION,))
    for wrapper in (wrappers.IDEFICS3, wrappers.SMOLVLM)
]
