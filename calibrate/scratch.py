"""Holds calibrated blocks until the pipeline copies them into the output."""

import os
from itertools import accumulate
from pathlib import Path

import numpy as np

from ..formats.output import write_at
from ..formats.sources import Bytes, FileSource
from ..formats.tensors import Floats, Stored, Tensor
from ..quant import codec
from ..quant.types import TensorType
from ..recipes.variant import Variant


def rounded_in(variant: Variant) -> dict[str, TensorType]:
    """The tensors that are to be rounded, and their types."""
    return {
        name: type
        for name, (type, *_) in variant.choices.items()
        if type.is_quantized and type is not variant.model.tensors[name].type
    }


class Scratch:
    """The quantized tensors of one variant, in a file of their own. Threads may read and write different rows."""

    def __init__(self, variant: Variant, path: Path) -> None:
        self.variant = variant
        self.types = rounded_in(variant)
        self.written: set[str] = set()
        self._path, self._sources = path, variant.model.tensors
        *offsets, size = accumulate((type.nbytes(self._sources[n].size) for n, type in self.types.items()), initial=0)
        self._offsets = dict(zip(self.types, offsets, strict=True))
        path.touch()
        os.truncate(path, size)

    def write(self, name: str, first_row: int, blocks: Bytes) -> None:
        write_at(self._path, self._offsets[name] + first_row * blocks.shape[1], blocks)
        self.written.add(name)

    def values(self, name: str, start: int, stop: int) -> Floats:
        """Rows as the output will have them. Those of a tensor that is to be rounded must have been written."""
        if name not in self.types:
            return self._sources[name].values(start, stop)
        width = self.types[name].nbytes(self._sources[name].columns)
        blocks = np.fromfile(self._path, np.uint8, (stop - start) * width, offset=self._offsets[name] + start * width)
        return codec.decode(blocks.reshape(-1, width), self.types[name])

    @property
    def missed(self) -> list[str]:
        return [name for name in self.types if name not in self.written]

    def tensors(self) -> dict[str, Tensor]:
        """The model's, with those that were written in place of their sources. Valid until the next write."""
        file = FileSource.open(self._path)
        written = {n: Stored(self.types[n], self._sources[n].shape, file, self._offsets[n]) for n in self.written}
        return {**self._sources, **written}
