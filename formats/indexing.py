"""NumPy's indexing for a stored tensor, which reads only what the first index selects."""

from dataclasses import replace
from typing import Any

import numpy as np

from .tensors import Stored


def take(tensor: Stored, index: Any) -> Any:
    """The same as `tensor.numpy()[index]`."""
    first, *others = index if isinstance(index, tuple) and index else (index,)
    if len(tensor.shape) < 2 or not (isinstance(first, slice) or np.asarray(first).dtype.kind in "iu"):
        return tensor.numpy()[index]
    chosen = np.arange(tensor.shape[0])[first]
    wanted = np.unique(chosen)
    runs = np.split(wanted, np.flatnonzero(np.diff(wanted) > 1) + 1)
    parts = [_part(tensor, int(run[0]) if len(run) else 0, len(run)).numpy() for run in runs]
    held = np.concatenate(parts) if parts[1:] else parts[0]
    # The index keeps its kind, on which the order of the result's axes depends.
    if isinstance(first, slice):
        return held[slice(None, None, -1 if (first.step or 1) < 0 else 1), *others]
    return held[np.searchsorted(wanted, chosen), *others]


def _part(tensor: Stored, start: int, count: int) -> Stored:
    """A stretch of the first axis."""
    skipped = replace(tensor, shape=(start, *tensor.shape[1:])).size
    return replace(tensor, shape=(count, *tensor.shape[1:]), offset=tensor.offset + tensor.type.nbytes(skipped))
