"""The image processors that keep an image's shape, and scale it to an area between two limits."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, ClassVar

from ...formats.metadata import Metadata
from ...quant.errors import warn
from . import images
from .config import checked, invalid
from .qwen_vit import FRAMES, VitConfig


@dataclass(frozen=True, kw_only=True)
class SmartResize(images.ClipProcessor):
    """The defaults are those of Qwen2-VL's processor."""

    BUILT_IN = {"resample": images.BICUBIC, "do_resize": True, "merge_size": 2, "temporal_patch_size": FRAMES}
    DEFAULT_AREAS: ClassVar[tuple[int, int]] = 56 * 56, 28 * 28 * 1280

    patch_size: int | None = None
    size: dict[str, Any] | None = None
    min_pixels: int | None = None
    max_pixels: int | None = None

    def __post_init__(self) -> None:
        if self.least > self.most:
            raise invalid(f"an image must have at least {self.least} pixels, and at most {self.most}")

    @property
    def least(self) -> int:
        return self._limit(self.min_pixels, "shortest_edge", "min_pixels") or self.DEFAULT_AREAS[0]

    @property
    def most(self) -> int:
        return self._limit(self.max_pixels, "longest_edge", "max_pixels") or self.DEFAULT_AREAS[1]

    def _limit(self, outright: int | None, *names: str) -> int:
        """transformers 5 saves the areas in `size`, under the names of edges."""
        return int(checked("size", outright or next(filter(None, map((self.size or {}).get, names)), 0), int))


def area_keys(least: int, most: int) -> Metadata:
    return {"vision.image_min_pixels": least, "vision.image_max_pixels": most}


def read(kind: type[SmartResize], c: VitConfig, folders: Sequence[Path]) -> tuple[Metadata, int, int]:
    """The keys for normalization, and the least and most pixels of an image."""
    with images.reading(kind, folders) as (path, processor):
        if processor.patch_size not in (None, c.patch_size):
            cause = f"patch_size is {processor.patch_size}, but llama.cpp cuts patches of the tower's {c.patch_size}"
            warn("runtime-differs", path, cause)
        return processor.normalization(), processor.least, processor.most
