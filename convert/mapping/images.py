"""An image processor's settings, from wherever transformers saved them, as llama.cpp's keys."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, ClassVar, TypeVar

import numpy as np
from numpy.typing import NDArray

from ...formats.metadata import Metadata
from ...formats.text import read_json
from ...quant.errors import warn
from .config import Config, checked, invalid, stated_in

_NESTED = "processor_config.json"
_ALONE = "preprocessor_config.json"
_CHANNELS = 3
_MAX_EDGE, _MAX_TILES = 1 << 15, 256
LANCZOS, BILINEAR, BICUBIC = 1, 2, 3  # Pillow's numbers

P = TypeVar("P", bound="ImageProcessor")


@dataclass(frozen=True, kw_only=True)
class ImageProcessor(Config):
    """The defaults are SigLIP's normalization, and Gemma 3's resizing. A projector restates those that differ."""

    BUILT_IN: ClassVar[dict[str, object]] = {"resample": BILINEAR, "do_pan_and_scan": False, "do_center_crop": False}
    """What llama.cpp does, whatever the processor says. Another value gets a warning."""

    do_rescale: bool = True
    rescale_factor: float = 1 / 255
    do_normalize: bool = True
    image_mean: list[float] | float = 0.5
    image_std: list[float] | float = 0.5

    def normalization(self) -> Metadata:
        """llama.cpp always divides by 255 and then normalizes, so any other rescaling goes into mean and std."""
        self.require_positive("rescale_factor")
        mean, std = np.zeros(1), np.ones(1)
        if self.do_normalize:
            mean, std = self._by_channel("image_mean"), self._by_channel("image_std")
        if not np.all(std):
            raise invalid(f"image_std is {self.image_std}", "it must be positive")
        scale = np.full(_CHANNELS, 255 * (self.rescale_factor if self.do_rescale else 1))
        return {
            "vision.image_mean": (mean / scale).astype(np.float32),
            "vision.image_std": (std / scale).astype(np.float32),
        }

    def _by_channel(self, name: str) -> NDArray[np.float64]:
        if len(values := np.array(getattr(self, name), np.float64, ndmin=1)) not in (1, _CHANNELS):
            raise invalid(f"{name} has {len(values)} values", f"it needs one, or {_CHANNELS}")
        return values


@dataclass(frozen=True, kw_only=True)
class ClipProcessor(ImageProcessor):
    image_mean: list[float] | float = field(default_factory=lambda: [0.48145466, 0.4578275, 0.40821073])
    image_std: list[float] | float = field(default_factory=lambda: [0.26862954, 0.26130258, 0.27577711])


def find_settings(
    folders: Sequence[Path], nested_as: Sequence[str] = ("image_processor",)
) -> tuple[Path, dict[str, Any]] | None:
    """A whole processor nests them since transformers 5, and that copy wins over a file of their own."""
    for folder in folders:
        whole = read_json(path) if (path := folder / _NESTED).is_file() else {}
        if name := next(filter(whole.get, nested_as), None):
            with stated_in(str(path)):
                return path, checked(name, whole[name], dict)
        if (path := folder / _ALONE).is_file():
            return path, read_json(path)
    return None


@contextmanager
def reading(kind: type[P], folders: Sequence[Path], side: int | None = None) -> Iterator[tuple[Path, P]]:
    """The processor and its file, which any refusal in the block names. `side` is that of a tower's fixed square."""
    if (found := find_settings(folders)) is None:
        cause = "no image processor was saved with the model, so its class's default mean and std are assumed"
        remedy = "put that file beside config.json, or name the model that has it with --base"
        warn("not-found", _ALONE, cause, f"if the model was trained with others, {remedy}")
    path, raw = found or (Path(_ALONE), {})
    for name, value in kind.BUILT_IN.items():
        if raw.get(name) not in (None, value):
            warn("runtime-differs", path, f"{name} is {raw[name]!r:.60}, but llama.cpp prepares images as with {value}")
    size = raw.get("size")
    if side and not all(length in (None, side) for length in (size.values() if isinstance(size, dict) else [size])):
        cause = f"size is {size!r:.60}, but the tower takes images of {side} by {side}, to which llama.cpp resizes them"
        warn("runtime-differs", path, cause)
    with stated_in(str(path)):
        yield path, kind.read(raw)


def fixed_size(kind: type[ImageProcessor], folders: Sequence[Path], side: int) -> Metadata:
    """For a tower that takes every image as one square, whose `side` its position embeddings fix."""
    with reading(kind, folders, side) as (_, processor):
        return processor.normalization()


def longest_edge(size: dict[str, Any] | int) -> int:
    edge: int = checked("longest_edge", size.get("longest_edge") if isinstance(size, dict) else size, int)
    if not 0 < edge <= _MAX_EDGE:
        raise invalid(f"longest_edge is {edge}", f"it must be from 1 to {_MAX_EDGE}")
    return edge


def tile_counts(fewest: int, most: int) -> Metadata:
    if not 0 < fewest <= most <= _MAX_TILES:
        raise invalid(f"images are to have from {fewest} to {most} tiles", f"give a range within 1 to {_MAX_TILES}")
    return {"vision.preproc_min_tiles": fewest, "vision.preproc_max_tiles": most}
