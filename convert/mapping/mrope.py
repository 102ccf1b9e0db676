"""Multimodal RoPE (M-RoPE): each rotated pair of a head follows a token's time, its row in an image, or its column."""

from dataclasses import dataclass

import numpy as np

from ...formats import views
from ...formats.metadata import Metadata
from ...formats.tensors import Tensor
from .config import invalid, unsupported
from .decoder import DecoderConfig
from .header import Header, Settings
from .steps import Step

WITH_TOWER_ONLY = "transformers loads this text model only with its tower"

_MAX_SPARE_PAIRS = 3


def in_blocks(c: DecoderConfig, default: list[int]) -> Metadata:
    """The first pairs follow time, the next ones height, and the last ones width."""
    sections, pairs = _stated(c, default), c.rope.dimensions(c.head_size) // 2
    if sum(sections) != pairs:
        raise invalid(f"mrope_section is {sections}", f"it must add up to a head's {pairs} rotated pairs")
    return _key(sections)


def in_turns(c: DecoderConfig, default: list[int]) -> Metadata:
    """Time, height and width take turns. In transformers, time then has the pairs that are left, the slowest.

    llama.cpp would not rotate all of those, so time's section is cut short, and the turns start over there.
    Text, whose three positions are equal, is then exact; and across an image those pairs hardly turn.
    """
    stated, pairs = _stated(c, default), c.rope.dimensions(c.head_size) // 2
    height, width = min(stated[1], (pairs + 1) // 3), min(stated[2], pairs // 3)
    sections = [min(pairs - height - width, width + 1), height, width]
    if height - width not in (0, 1) or pairs - sum(sections) > _MAX_SPARE_PAIRS:
        raise unsupported(f"mrope_section is {stated}", "llama.cpp needs three nearly even shares")
    return _key(sections)


def restored(file: Header, settings: Settings) -> Settings:
    """`settings`, with the file's sections among those of RoPE."""
    stated = file.get("rope.dimension_sections", list)
    sections = stated if any(stated[3:]) else stated[:3]
    return settings | {"rope_scaling": settings["rope_scaling"] | {"mrope_section": sections}}


def is_used(file: Header) -> bool:
    return any(file.get("rope.dimension_sections", list, []))


def _stated(c: DecoderConfig, default: list[int]) -> list[int]:
    if len(sections := c.rope.mrope_section or default) != 3 or not all(sections):
        raise invalid(f"mrope_section is {sections!r:.60}", "it needs three positive numbers")
    return sections


def _key(sections: list[int]) -> Metadata:
    return {"rope.dimension_sections": np.array([*sections, 0], np.int32)}


@dataclass(frozen=True)
class PairsToHalves(Step):
    """llama.cpp's M-RoPE rotates halves, so the neighbouring pairs in the first rows of each head are parted."""

    head_size: int
    rotated: int

    def forward(self, tensor: Tensor) -> Tensor:
        return self._transposed(tensor, self.rotated // 2, 2)

    def backward(self, tensor: Tensor) -> Tensor:
        return self._transposed(tensor, 2, self.rotated // 2)

    def _transposed(self, tensor: Tensor, outer: int, inner: int) -> Tensor:
        count, width = tensor.shape[0] // self.head_size, tensor.size // tensor.shape[0]
        heads = views.reshape(tensor, (count, self.head_size, width))
        grid = views.reshape(views.narrow(heads, 1, 0, self.rotated), (count, outer, inner, width))
        parts = [views.reshape(views.swapaxes(grid, 1, 2), (count, self.rotated, width))]
        if self.rotated < self.head_size:
            parts.append(views.narrow(heads, 1, self.rotated, self.head_size))
        return views.reshape(views.concatenate(parts, 1), tensor.shape)
