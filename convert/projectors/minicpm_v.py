"""MiniCPM-V 4.6 and MiniCPM-OCR: SigLIP over slices, with patches merged 2 by 2 at its end, and maybe inside it too."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np

from ...formats.metadata import Metadata
from ...quant.errors import warn
from ..mapping import images, siglip, wrappers
from ..mapping.decoder import layer_norm, linear
from ..mapping.rules import Drop, Group, Rule
from ..projector import Encoder, Projector

_SCALE_FACTORS = {"4x": 2, "16x": 4}
_MAX_SLICES = 256


@dataclass(frozen=True, kw_only=True)
class MiniCPMVisionConfig(siglip.SiglipConfig):
    FIXED = {name: value for name, value in siglip.SiglipConfig.FIXED.items() if name != "model_type"}
    FIXED |= {"patches_per_side": 70, "layer_norm_eps": 1e-6, "downsample_mode": (*_SCALE_FACTORS,), "merger_times": 1}
    FIXED |= dict.fromkeys(("window_kernel_size", "merge_kernel_size"), (None, [2, 2]))

    window_kernel_size: list[int] | None = None
    merge_kernel_size: list[int] | None = None
    merger_times: int = 1
    insert_layer_id: int = 6
    downsample_mode: str = "16x"


@dataclass(frozen=True, kw_only=True)
class MiniCPMOcrVisionConfig(MiniCPMVisionConfig):
    downsample_mode: str = "4x"


@dataclass(frozen=True, kw_only=True)
class MiniCPMProcessor(images.ImageProcessor):
    BUILT_IN = {"resample": images.BICUBIC, "slice_mode": True, "use_image_id": True, "small_image_upsize": "always"}

    scale_resolution: int = 448
    max_slice_nums: int = 9
    downsample_mode: str | None = None


def metadata(c: MiniCPMVisionConfig) -> Metadata:
    """llama.cpp reads the place of the inner merger from the key for Qwen's windows."""
    c.require_at_most("insert_layer_id", c.num_hidden_layers - 1)
    return siglip.metadata(c) | {
        "vision.projector.scale_factor": _SCALE_FACTORS[c.downsample_mode],
        "vision.wa_layer_indexes": np.array([c.insert_layer_id], np.int32),
    }


def preprocessing(c: MiniCPMVisionConfig, folders: Sequence[Path]) -> Metadata:
    with images.reading(MiniCPMProcessor, folders) as (_, processor):
        processor.require(downsample_mode=(None, c.downsample_mode))
        processor.require_positive("max_slice_nums")
        processor.require_at_most("max_slice_nums", _MAX_SLICES)
        side = images.longest_edge(processor.scale_resolution)
        return processor.normalization() | {
            "vision.image_size": side,
            "vision.max_slice_nums": processor.max_slice_nums,
        }


def inner_merger(c: MiniCPMVisionConfig) -> Iterator[Rule]:
    hidden, width = c.hidden_size, 4 * c.intermediate_size
    yield from siglip.attention(c)
    yield layer_norm("pre_norm", "ds_ln", 4 * hidden)
    yield linear("linear_1", "ds_ffn_up", (width, 4 * hidden), bias=True)
    yield linear("linear_2", "ds_ffn_down", (hidden, width), bias=True)


def rules(c: MiniCPMVisionConfig) -> Iterator[Rule]:
    cause = "llama.cpp places an image's tokens by row and column, where transformers numbers them as it does text"
    warn("runtime-differs", "--mmproj", cause)
    merged = 4 * c.hidden_size
    yield from siglip.rules(c, "vision_tower", swaps_square_mlp=True)
    if c.downsample_mode == "16x":
        yield Group("vision_tower.vit_merger.", "v.vit_merger.", inner_merger(c))
    else:
        yield Drop(r"^vision_tower\.vit_merger\.", "is only for the downsample_mode of 16x")
    yield layer_norm("merger.mlp.0.pre_norm", "mm.input_norm", merged)
    yield linear("merger.mlp.0.linear_1", "mm.up", (merged, merged), bias=True)
    yield linear("merger.mlp.0.linear_2", "mm.down", (c.text_hidden_size, merged), bias=True)


VISION = Encoder(
    modality="vision",
    target="minicpmv4_6",
    modules=("vision_tower", "merger"),
    config=MiniCPMVisionConfig,
    outer_settings=("insert_layer_id", "downsample_mode", "merge_kernel_size", "merger_times"),
    keys=siglip.KEYS,
    metadata=metadata,
    preprocessing=preprocessing,
    rules=rules,
)
FOR_OCR = replace(VISION, target="minicpm_ocr_1_0", config=MiniCPMOcrVisionConfig)
PROJECTORS = [
    Projector(architectures=wrappers.MINICPM_V.architectures, encoders=(VISION,)),
    Projector(architectures=wrappers.MINICPM_OCR.architectures, encoders=(FOR_OCR,)),
]
