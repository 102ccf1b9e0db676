"""Walking a tensor a few rows at a time, so that memory does not grow with its size."""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from .tensors import Tensor

SLAB_VALUES = 1 << 20


class Slab(NamedTuple):
    """A range of rows."""

    start: int
    stop: int

    @property
    def rows(self) -> slice:
        return slice(self.start, self.stop)


def slabs(row_count: int, columns: int, values: int = SLAB_VALUES, *, first: int = 0) -> Iterator[Slab]:
    """Covers `row_count` rows from `first` on. A slab holds at most `values`, unless one row is longer."""
    step, end = max(1, values // max(columns, 1)), first + row_count
    return (Slab(start, min(start + step, end)) for start in range(first, end, step))


def same_values(a: Tensor, b: Tensor) -> bool:
    """Of two tensors with one shape, in whatever types."""
    pairs = ((a.values(*slab), b.values(*slab)) for slab in slabs(a.row_count, a.columns))
    return all(np.array_equal(*pair, equal_nan=True) for pair in pairs)
