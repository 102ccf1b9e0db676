"""Holds calibrated blocks until the pipeline copies them into the output."""

import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from ..formats.output import write_at
from ..formats.sources import Bytes, FileSource
from ..formats.tensors import Stored, Tensor
from ..quant.types import TensorType
from ..recipes.variant import Variant


@contextmanager
def scratch_folder(parent: Path | None) -> Iterator[Path]:
    if parent:
        parent.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(prefix="calibration.", suffix=".partial", dir=parent) as folder:
        yield Path(folder)


def rounded_in(variant: Variant) -> dict[str, TensorType]:
    """The tensors that are to be rounded, and their types."""
    return {
        name: type
        for name, (type, *_) in variant.choices.items()
        if type.is_quantized and type is not variant.model.tensors[name].type
    }


class Scratch:
    """The quantized tensors of one variant, in a file of their own."""

    def __init__(self, variant: Variant, path: Path) -> None:
        self.variant = variant
        self.types = rounded_in(variant)
        self._path = path
        self._offsets: dict[str, int] = {}
        self._end = 0
        path.touch()

    def write(self, name: str, first_row: int, blocks: Bytes) -> None:
        if name not in self._offsets:
            self._offsets[name] = self._end
            self._end += self.types[name].nbytes(self.variant.model.tensors[name].size)
        write_at(self._path, self._offsets[name] + first_row * blocks.shape[1], blocks)

    @property
    def missed(self) -> list[str]:
        return [name for name in self.types if name not in self._offsets]

    def tensors(self) -> dict[str, Tensor]:
        """The model's, with those that were written in place of their sources. Valid until the next write."""
        source, tensors = FileSource.open(self._path), self.variant.model.tensors
        written = {
            name: Stored(self.types[name], tensors[name].shape, source, at) for name, at in self._offsets.items()
        }
        return {**tensors, **written}
