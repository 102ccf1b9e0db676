"""A matrix plus a low-rank update, or with some rows replaced, as a lazy tensor."""

from dataclasses import dataclass, replace
from typing import Self

import numpy as np
from numpy.typing import NDArray

from ...formats import views
from ...formats.slabs import slabs
from ...formats.sources import Bytes
from ...formats.tensors import Floats, Shape, Tensor
from ...quant.types import TensorType

_SLAB_VALUES = 1 << 18
_MAX_BATCH = 4 << 20
_FLOAT64_BITS = 53


@dataclass(frozen=True)
class Update:
    """`scale * left @ right`. With `magnitudes` (DoRA), each row of the sum is then scaled to that norm."""

    left: Tensor
    right: Tensor
    scale: float
    magnitudes: Tensor | None = None

    @property
    def shape(self) -> Shape:
        return self.left.shape[0], self.right.shape[1]

    @property
    def rank(self) -> int:
        return self.left.columns

    def transposed(self) -> Self:
        return replace(self, left=views.swapaxes(self.right, 0, 1), right=views.swapaxes(self.left, 0, 1))

    def of_rows(self, start: int, stop: int) -> Self:
        return replace(self, left=views.narrow(self.left, 0, start, stop))


@dataclass(frozen=True)
class Updated(Tensor):
    base: Tensor
    update: Update

    @property
    def batch(self) -> int:
        # Every request reads the whole right factor.
        return max(self.base.batch, min(4 * self.update.right.size, _MAX_BATCH))

    def rows(self, start: int, stop: int) -> Bytes:
        u = self.update
        values = self.base.values(start, stop)
        # NaN and overflow are left for the encoder to report, which knows the tensor and row.
        with np.errstate(all="ignore"):
            left = _on_grid(u.left.values(start, stop), axis=1)
            right = _on_grid(u.right.values(0, u.rank), axis=0)
            merged = np.empty_like(values)
            for slab in slabs(len(values), self.columns, max(u.rank * self.columns, _SLAB_VALUES)):
                piece = slab.rows
                change = left[piece] @ right
                change *= u.scale
                np.add(change, values[piece], out=merged[piece])
            if u.magnitudes is not None:
                merged *= u.magnitudes.values(0, 1)[0, start:stop, None] / np.linalg.norm(merged, axis=1, keepdims=True)
        return merged.view(np.uint8)


def updated(base: Tensor, update: Update) -> Updated:
    return Updated(TensorType.F32, base.shape, base, update)


@dataclass(frozen=True)
class Replaced(Tensor):
    base: Tensor
    indices: tuple[int, ...]
    replacements: Tensor
    """A row for each of the `indices`."""

    @property
    def batch(self) -> int:
        return self.base.batch

    def rows(self, start: int, stop: int) -> Bytes:
        values = self.base.values(start, stop).copy()
        indices = np.array(self.indices)
        if (own := np.flatnonzero((start <= indices) & (indices < stop))).size:
            values[indices[own] - start] = views.gather(views.widen(self.replacements), own).view(np.float32)
        return values.view(np.uint8)


def _on_grid(factor: Floats, axis: int) -> NDArray[np.float64]:
    """Each vector along the rank, rounded to as many bits below its peak (24 at rank 32) as keep dot products exact.

    The order in which BLAS adds, which varies with the CPU and the size of a chunk, then changes no bit.
    """
    bits = (_FLOAT64_BITS - (factor.shape[axis] - 1).bit_length()) // 2
    _, exponents = np.frexp(np.abs(factor).max(axis, keepdims=True))
    units = np.ldexp(1.0, exponents - bits)
    counts: NDArray[np.float64] = factor / units
    np.rint(counts, out=counts)
    counts *= units
    return counts
