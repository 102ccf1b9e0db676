"""What Gemma 4's encoders share."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from ....formats.metadata import Metadata
from ....quant.errors import warn
from ...mapping import images
from ...mapping.rules import Group, Rule, Weight
from ...mapping.steps import Clip

_BOUNDS = "input_min", "input_max", "output_min", "output_max"
_FINITE = (Clip(float(np.finfo(np.float32).max)),)


@dataclass(frozen=True, kw_only=True)
class Gemma4Processor(images.ImageProcessor):
    BUILT_IN = {"resample": images.BICUBIC, "do_resize": True}

    do_normalize: bool = False
    image_mean: list[float] | float = 0.0
    image_std: list[float] | float = 1.0
    max_soft_tokens: int = 280


def image_keys(_: object, folders: Sequence[Path]) -> Metadata:
    with images.reading(Gemma4Processor, folders) as (_path, processor):
        tokens = processor.max_soft_tokens
        cause = f"llama.cpp gives an image 70 to 1120 tokens by its size, where transformers scales it to {tokens}"
        remedy = f"for nearly the same, run it with --image-min-tokens {tokens} --image-max-tokens {tokens}"
        warn("runtime-differs", "--mmproj", cause, remedy)
        return processor.normalization()


def clippable(source: str, target: str, shape: tuple[int, int], is_clipped: bool) -> Rule:
    """A matrix that may come with bounds for its inputs and outputs."""
    bounds = [Weight(name, name, (1,), _FINITE) for name in _BOUNDS if is_clipped]
    return Group(f"{source}.", f"{target}.", [Weight("linear.weight", "weight", shape), *bounds])
