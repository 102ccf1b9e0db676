"""Lazy tensors made from others. Each function mirrors its NumPy namesake, and reads nothing.

Whole rows and whole blocks move in their stored type; anything finer is widened to float32 first.
"""

import math
from bisect import bisect_right
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from itertools import accumulate, pairwise
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from ..quant.types import TensorType
from .located import Indices, Located, merge
from .slabs import slabs
from .sources import Bytes
from .tensors import FLOATS, Floats, Shape, Stored, Tensor

_PIECE_BYTES = 2 << 20
_TRANSPOSE_BATCH = 4 << 20
# One read of this many times the rows that are wanted is cheaper than a read for each run of them.
_SPARSEST_SPAN = 4
# Runs of rows that are this long are read one by one.
_LONG_RUN_BYTES = 256 << 10

FUNCTIONS: dict[str, Callable[[Floats, np.float32], NDArray[Any]]] = {
    "identity": lambda x, _: x,
    "add": np.add,
    "multiply": np.multiply,
    "divide": np.divide,
    "exp": lambda x, _: np.exp(x),
    "log": lambda x, _: np.log(x),
    "logaddexp": np.logaddexp,
    "clip": lambda x, limit: np.clip(x, -limit, limit),
}


def reshape(tensor: Tensor, shape: Shape) -> Tensor:
    if math.prod(shape) != tensor.size:
        raise ValueError(f"cannot reshape {tensor.shape} to {shape}")
    if shape == tensor.shape:
        return tensor
    if not tensor.type.holds(shape[-1]):
        tensor = widen(tensor)
    return replace(tensor, shape=shape) if isinstance(tensor, Stored) else _Reshaped(tensor.type, shape, tensor)


def narrow(tensor: Tensor, axis: int, start: int, stop: int) -> Tensor:
    """The part from `start` to `stop` along one axis."""
    axis %= len(tensor.shape)
    if not 0 <= start < stop <= tensor.shape[axis]:
        raise ValueError(f"cannot take {start}:{stop} of axis {axis} of {tensor.shape}")
    if axis == len(tensor.shape) - 1 and not (tensor.type.holds(start) and tensor.type.holds(stop)):
        tensor = widen(tensor)
    return _Narrowed(tensor.type, _with(tensor.shape, axis, stop - start), tensor, axis, start)


def concatenate(parts: Sequence[Tensor], axis: int = 0) -> Tensor:
    axis %= len(parts[0].shape)
    if len({_with(part.shape, axis, 0) for part in parts}) > 1:
        raise ValueError(f"cannot join {[part.shape for part in parts]} along axis {axis}")
    if len({part.type for part in parts}) > 1:
        parts = [widen(part) for part in parts]
    edges = tuple(accumulate((part.shape[axis] for part in parts), initial=0))
    return _Joined(parts[0].type, _with(parts[0].shape, axis, edges[-1]), tuple(parts), axis, edges)


def stack(parts: Sequence[Tensor]) -> Tensor:
    return concatenate([reshape(part, (1, *part.shape)) for part in parts])


def swapaxes(tensor: Tensor, first: int, second: int) -> Tensor:
    rank = len(tensor.shape)
    low, high = sorted((first % rank, second % rank))
    shape = _with(_with(tensor.shape, low, tensor.shape[high]), high, tensor.shape[low])
    if low == high:
        return tensor
    if high < rank - 1:
        return _Reordered(tensor.type, shape, tensor, low, high)
    if low < rank - 2:
        return swapaxes(swapaxes(swapaxes(tensor, low, -2), -2, -1), low, -2)
    if isinstance(tensor, _Transposed):
        base = tensor.base
        # Blocks were widened only so as to be transposed.
        if isinstance(base, _Mapped) and base.function == "identity" and base.base.type.is_quantized:
            return base.base
        return base
    tensor = widen(tensor) if tensor.type.is_quantized else tensor
    return _Transposed(tensor.type, shape, tensor)


def apply(tensor: Tensor, function: str, argument: float = 0.0) -> Tensor:
    """One of `FUNCTIONS` on every element, in float32."""
    return _Mapped(TensorType.F32, tensor.shape, tensor, function, argument)


def widen(tensor: Tensor) -> Tensor:
    return tensor if tensor.type is TensorType.F32 else apply(tensor, "identity")


def gather(tensor: Tensor, wanted: Indices) -> Bytes:
    """Distinct rows in any order, with one read if they lie close together, or else one for each run of neighbours."""
    first, last = int(wanted.min()), int(wanted.max())
    if last - first < _SPARSEST_SPAN * len(wanted):
        span = tensor.rows(first, last + 1)
        return span if (np.diff(wanted) == 1).all() else span[wanted - first]
    order = np.argsort(wanted)
    rows = np.empty((len(wanted), tensor.row_bytes), np.uint8)
    for run in np.split(order, np.flatnonzero(np.diff(wanted[order]) != 1) + 1):
        rows[run] = tensor.rows(int(wanted[run[0]]), int(wanted[run[-1]]) + 1)
    return rows


def _with(shape: Shape, axis: int, length: int) -> Shape:
    return (*shape[:axis], length, *shape[axis + 1 :])


def _coordinates(tensor: Tensor, rows: Indices) -> list[Indices]:
    """For each axis but the last, where the rows lie along it."""
    return list(np.unravel_index(rows, tensor.shape[:-1]))


def _rows_at(tensor: Tensor, coordinates: Sequence[Indices]) -> Indices:
    return np.ravel_multi_index(tuple(coordinates), tensor.shape[:-1])


class _Run(NamedTuple):
    """Rows that follow one another in `tensor`."""

    tensor: Tensor
    start: int
    length: int


def _rows_by_runs(view: Tensor, start: int, stop: int, run_at: Callable[[int], _Run]) -> Bytes | None:
    """None if the runs are short, and so better gathered. `run_at` gives the rest of the run that a row lies in."""
    runs, row = list[_Run](), start
    while row < stop:
        run = run_at(row)
        if runs and row + run.length < stop and run.length * view.row_bytes < _LONG_RUN_BYTES:
            return None
        runs.append(run)
        row += run.length
    last = runs.pop()
    runs.append(last._replace(length=last.length - (row - stop)))
    pieces = [tensor.rows(first, first + length) for tensor, first, length in runs]
    return pieces[0] if len(pieces) == 1 else np.concatenate(pieces)


@dataclass(frozen=True)
class _View(Tensor):
    base: Tensor

    @property
    def batch(self) -> int:
        return self.base.batch


@dataclass(frozen=True)
class _Reshaped(_View):
    def rows(self, start: int, stop: int) -> Bytes:
        width, count = self.base.row_bytes, (stop - start) * self.row_bytes
        first, skipped = divmod(start * self.row_bytes, width)
        covering = self.base.rows(first, first + -(-(skipped + count) // width))
        return covering.reshape(-1)[skipped : skipped + count].reshape(stop - start, -1)

    def locate(self, rows: Indices) -> Located | None:
        return self.base.locate(rows) if self.base.columns == self.columns else None


@dataclass(frozen=True)
class _Narrowed(_View):
    axis: int
    start: int

    def rows(self, start: int, stop: int) -> Bytes:
        if self.axis == len(self.shape) - 1:
            first = self.type.nbytes(self.start)
            return np.ascontiguousarray(self.base.rows(start, stop)[:, first : first + self.row_bytes])
        if (rows := _rows_by_runs(self, start, stop, self._run_at)) is not None:
            return rows
        return gather(self.base, self._base_rows(np.arange(start, stop)))

    def locate(self, rows: Indices) -> Located | None:
        return self.base.locate(self._base_rows(rows)) if self.axis < len(self.shape) - 1 else None

    def _base_rows(self, rows: Indices) -> Indices:
        coordinates = _coordinates(self, rows)
        coordinates[self.axis] = coordinates[self.axis] + self.start
        return _rows_at(self.base, coordinates)

    def _run_at(self, row: int) -> _Run:
        inner = math.prod(self.shape[self.axis + 1 : -1])
        outer, within = divmod(row, length := self.shape[self.axis] * inner)
        return _Run(self.base, (outer * self.base.shape[self.axis] + self.start) * inner + within, length - within)


@dataclass(frozen=True)
class _Reordered(_View):
    low: int
    high: int

    def rows(self, start: int, stop: int) -> Bytes:
        return gather(self.base, self._base_rows(np.arange(start, stop)))

    def locate(self, rows: Indices) -> Located | None:
        return self.base.locate(self._base_rows(rows))

    def _base_rows(self, rows: Indices) -> Indices:
        coordinates = _coordinates(self, rows)
        coordinates[self.low], coordinates[self.high] = coordinates[self.high], coordinates[self.low]
        return _rows_at(self.base, coordinates)


@dataclass(frozen=True)
class _Transposed(_View):
    """The last two axes swapped. Any one row needs a pass over its whole matrix, so rows are best taken in bulk."""

    @property
    def batch(self) -> int:
        return _TRANSPOSE_BATCH

    def rows(self, start: int, stop: int) -> Bytes:
        height, width = self.shape[-2:]
        element = np.dtype(f"u{self.type.block_bytes}")
        rows = np.empty((stop - start, width), element)
        for matrix in range(start // height, -(-stop // height)):
            top = matrix * height
            low, high = max(start, top), min(stop, top + height)
            for left, right in slabs(width, self.base.row_bytes, _PIECE_BYTES):
                piece = self.base.rows(matrix * width + left, matrix * width + right).view(element)
                rows[low - start : high - start, left:right] = piece[:, low - top : high - top].T
        return rows.view(np.uint8)


@dataclass(frozen=True)
class _Mapped(_View):
    function: str
    argument: float

    def rows(self, start: int, stop: int) -> Bytes:
        # An overflow is left for the encoder to report, which knows the tensor and row.
        with np.errstate(all="ignore"):
            return FUNCTIONS[self.function](self.base.values(start, stop), np.float32(self.argument)).view(np.uint8)

    def locate(self, rows: Indices) -> Located | None:
        return self.base.locate(rows) if self.function == "identity" and self.base.type in FLOATS else None


@dataclass(frozen=True)
class _Joined(Tensor):
    parts: tuple[Tensor, ...]
    axis: int
    edges: tuple[int, ...]
    """Where along the axis each part starts, and where the last ends."""

    @property
    def batch(self) -> int:
        return max(part.batch for part in self.parts)

    def rows(self, start: int, stop: int) -> Bytes:
        if self.axis == len(self.shape) - 1:
            return np.concatenate([part.rows(start, stop) for part in self.parts], axis=1)
        if (rows := _rows_by_runs(self, start, stop, self._run_at)) is not None:
            return rows
        rows = np.empty((stop - start, self.row_bytes), np.uint8)
        for part, positions, wanted in self._shares(np.arange(start, stop)):
            rows[positions] = gather(part, wanted)
        return rows

    def locate(self, rows: Indices) -> Located | None:
        if self.axis == len(self.shape) - 1:
            return None
        parts, order, count = [], np.empty_like(rows), 0
        for part, positions, wanted in self._shares(rows):
            if not (found := part.locate(wanted)):
                return None
            parts.append(found)
            order[positions] = np.arange(count, count := count + len(wanted))
        return merge(parts, order)

    def _shares(self, rows: Indices) -> Iterator[tuple[Tensor, Indices, Indices]]:
        """Each part that holds some of the rows, where those stand among `rows`, and their numbers in the part."""
        inner = math.prod(self.shape[self.axis + 1 : -1])
        edges = inner * np.array(self.edges)
        outer, within = np.divmod(rows, edges[-1])
        owners = np.searchsorted(edges, within, side="right") - 1
        order = np.argsort(owners, kind="stable")
        wanted = (outer * np.diff(edges)[owners] + within - edges[owners])[order]
        ends = np.flatnonzero(np.diff(owners[order])) + 1
        for first, last in pairwise([0, *ends.tolist(), len(rows)]):
            yield self.parts[owners[order[first]]], order[first:last], wanted[first:last]

    def _run_at(self, row: int) -> _Run:
        inner = math.prod(self.shape[self.axis + 1 : -1])
        outer, within = divmod(row, self.shape[self.axis] * inner)
        owner = bisect_right(self.edges, within // inner) - 1
        length, within = self.parts[owner].shape[self.axis] * inner, within - self.edges[owner] * inner
        return _Run(self.parts[owner], outer * length + within, length - within)
