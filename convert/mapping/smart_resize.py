"""The image processors that keep an image's shape, and scale it to an area between two limits."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, ClassVar

from ...formats.metadata import Metadata
from ...quant.errors import warn
from . import images
from .config import checked, invalid, stated_in
from .qwen_vit import VitConfig

RUNTIME_TOKENS = 8, 4096
"""The fewest and most tokens that llama.cpp makes of an image, unless the file or a flag says otherwise."""


@dataclass(frozen=True, kw_only=True)
class SmartResize(images.ClipProcessor):
    """The defaults are those of Qwen2-VL's processor."""

    BUILT_IN = {"resample": images.BICUBIC, "do_resize": True}
    DEFAULT_AREAS: ClassVar[tuple[int, int]] = 56 * 56, 28 * 28 * 1280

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


def read(
    kind: type[SmartResize], c: VitConfig, folders: Sequence[Path], published: Mapping[str, Any]
) -> tuple[Metadata, int, int]:
    """The keys for normalization, and the least and most pixels of an image.

    `published` are the settings of the published models, for a checkpoint that was saved with none.
    """
    if (found := images.find_settings(folders)) is None:
        found = Path("preprocessor_config.json"), dict(published)
        cause = "no image processor was saved with the model, so the published models' settings are assumed"
        warn("not-found", found[0], cause, "if the model was trained with others, put that file beside config.json")
    path, raw = found
    grid = {
        "patch_size": c.patch_size,
        "merge_size": c.spatial_merge_size,
        "temporal_patch_size": c.temporal_patch_size,
    }
    for name, value in (kind.BUILT_IN | grid).items():
        if raw.get(name) not in (None, value):
            warn("runtime-differs", path, f"{name} is {raw[name]!r:.60}, but llama.cpp prepares images as with {value}")
    with stated_in(str(path)):
        processor = kind.read(raw)
        return processor.normalization(), processor.least, processor.most
