"""An array that is stored with gaps, or with its axes in another order, read as if it were contiguous."""

import math
from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np
from numpy.lib.stride_tricks import as_strided

from .sources import Bytes, ByteSource
from .tensors import Shape

_PIECE_BYTES = 2 << 20


def extent(shape: Shape, strides: Shape) -> int:
    """How many elements lie from an array's first to its last."""
    return 1 + sum((length - 1) * stride for length, stride in zip(shape, strides, strict=True)) if all(shape) else 0


def is_contiguous(shape: Shape, strides: Shape) -> bool:
    return not all(shape) or all(
        length == 1 or strides[axis] == math.prod(shape[axis + 1 :]) for axis, length in enumerate(shape)
    )


@dataclass(frozen=True)
class StridedSource:
    """`offset` is in bytes; `strides` are in elements of `width` bytes. Reads must be of whole elements."""

    base: ByteSource
    offset: int
    width: int
    shape: Shape
    strides: Shape

    @property
    def name(self) -> str:
        return self.base.name

    @property
    def size(self) -> int:
        return math.prod(self.shape) * self.width

    def read(self, offset: int, count: int) -> Bytes:
        elements = np.empty(count // self.width, f"u{self.width}")
        filled = 0
        for first, shape in self._boxes(0, 0, offset // self.width, (offset + count) // self.width):
            self._fill(elements[filled : filled + math.prod(shape)].reshape(shape), first)
            filled += math.prod(shape)
        return elements.view(np.uint8)

    def _boxes(self, first: int, axis: int, start: int, stop: int) -> Iterator[tuple[int, Shape]]:
        """Cuts a range of elements into boxes over the last axes, each with where its first element is stored."""
        inner = self.shape[axis + 1 :]
        size = math.prod(inner)
        while start < stop:
            index, within = divmod(start, size)
            at = first + index * self.strides[axis]
            if not within and (whole := (stop - start) // size):
                yield at, (whole, *inner)
                start += whole * size
            else:
                yield from self._boxes(at, axis + 1, within, min(size, stop - index * size))
                start = (index + 1) * size

    def _fill(self, box: np.ndarray, first: int) -> None:
        strides = self.strides[-box.ndim :]
        if (span := extent(box.shape, strides) * self.width) <= _PIECE_BYTES:
            stored = self.base.read(self.offset + first * self.width, span).view(box.dtype)
            box[...] = as_strided(stored, box.shape, [stride * self.width for stride in strides])
            return
        longest = max(range(box.ndim), key=lambda axis: (box.shape[axis] - 1) * strides[axis])
        half = box.shape[longest] // 2
        near, far = np.split(box, [half], longest)
        self._fill(near, first)
        self._fill(far, first + half * strides[longest])
