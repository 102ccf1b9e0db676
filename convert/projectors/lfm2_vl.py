"""LFM2-VL: SigLIP 2 at the image's own shape, with squares of patches side by side through two layers."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from ...formats.metadata import Metadata
from ...quant.errors import warn
from ..mapping import decoder, images, siglip, towers
from ..mapping.config import unsupported
from ..mapping.rules import Rule, Weight
from ..projector import Encoder, Projector

_RESIZING = {images.BILINEAR: "bilinear", images.BICUBIC: "bicubic", images.LANCZOS: "lanczos"}


@dataclass(frozen=True, kw_only=True)
class Lfm2VisionConfig(siglip.SiglipConfig):
    FIXED = siglip.SiglipConfig.FIXED | {
        "model_type": "siglip2_vision_model",
        "projector_hidden_act": towers.GELU,
        "projector_bias": True,
    }

    model_type: str = "siglip2_vision_model"
    num_patches: int = 256
    downsample_factor: int = 2
    projector_hidden_act: str = "gelu"
    projector_hidden_size: int = 2560
    projector_bias: bool = True
    projector_use_layernorm: bool = True
    vision_feature_layer: Any = -1

    @property
    def patches_per_side(self) -> int:
        return math.isqrt(self.num_patches)

    @property
    def side(self) -> int:
        return self.patches_per_side * self.patch_size


@dataclass(frozen=True, kw_only=True)
class Lfm2Processor(images.ImageProcessor):
    BUILT_IN = {"do_resize": True, "use_thumbnail": True}

    resample: int = images.BILINEAR
    do_image_splitting: bool = True
    min_tiles: int = 2
    max_tiles: int = 10
    tile_size: int = 512
    max_pixels_tolerance: float = 2.0
    min_image_tokens: int = 64
    max_image_tokens: int = 256


def preprocessing(_: Lfm2VisionConfig, folders: Sequence[Path]) -> Metadata:
    with images.reading(Lfm2Processor, folders) as (path, p):
        p.require(resample=tuple(_RESIZING))
        p.require_positive("tile_size", "max_pixels_tolerance")
        if (p.min_image_tokens, p.max_image_tokens) != (64, 256):
            flags = f"--image-min-tokens {p.min_image_tokens} --image-max-tokens {p.max_image_tokens}"
            warn("runtime-differs", path, "llama.cpp gives an image from 64 to 256 tokens", f"run it with {flags}")
        tiles = images.tile_counts(p.min_tiles, p.max_tiles) if p.do_image_splitting else images.tile_counts(1, 1)
        return {
            **p.normalization(),
            **tiles,
            "vision.preproc_tile_size": p.tile_size,
            "vision.preproc_max_pixels_tolerance": p.max_pixels_tolerance,
            "vision.image_resize_algo": _RESIZING[p.resample],
        }


def stem(c: Lfm2VisionConfig) -> Iterator[Rule]:
    hidden, patch = c.hidden_size, c.patch_size
    as_kernel = towers.channels_first(hidden, patch, (hidden, 3, patch, patch))
    _, *bias_and_positions = siglip.embeddings(c)
    yield Weight("embeddings.patch_embedding.weight", "patch_embd.weight", (hidden, 3 * patch**2), as_kernel)
    yield from bias_and_positions


def rules(c: Lfm2VisionConfig) -> Iterator[Rule]:
    if c.downsample_factor == 1:
        raise unsupported("downsample_factor is 1", "llama.cpp needs at least 2")
    if c.vision_feature_layer != -1:
        cause = "it is ignored, as in transformers: the tower's last layer is projected"
        warn("unknown-config-key", "vision_feature_layer", cause)
    merged = c.hidden_size * c.downsample_factor**2
    yield from siglip.rules(c, "vision_tower", stem=stem(c))
    if c.projector_use_layernorm:
        yield decoder.layer_norm("multi_modal_projector.layer_norm", "mm.input_norm", merged)
    yield from towers.two_layers(("mm.1", "mm.2"), (merged, c.projector_hidden_size, c.text_hidden_size), bias=True)


PROJECTORS = [
    Projector(
        architectures=("lfm2_vl", "Lfm2VlForConditionalGeneration"),
        encoders=(
            Encoder(
                modality="vision",
                target="lfm2",
                modules=("vision_tower", "multi_modal_projector"),
                config=Lfm2VisionConfig,
                outer_settings=(
                    "downsample_factor",
                    "vision_feature_layer",
                    *(f"projector_{name}" for name in ("hidden_act", "hidden_size", "bias", "use_layernorm")),
                ),
                keys=siglip.KEYS | {"vision.image_size": "side", "vision.projector.scale_factor": "downsample_factor"},
                metadata=siglip.metadata,
                preprocessing=preprocessing,
                rules=rules,
            ),
        ),
    )
]
