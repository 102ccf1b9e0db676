"""The IQ types, IQ1 to IQ3: their grids (codebooks) and search budgets. The kernels are kernels/grid*.pxi."""

from functools import cache
from threading import Lock
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from . import isa
from .types import TensorType


class _Effort(NamedTuple):
    """How many of each thing a search tries."""

    depth: int  # words from each list of candidates
    probes: int  # steps for a group, before d is known
    scales: int  # storable steps for a group, once it is
    ds: int  # values of d


class _Tuning(NamedTuple):
    unit: float  # what 1 in ggml's table is worth, as a multiple of d * (2 * scale + 1)
    typical_level: float  # the first guess at a step puts the group's root mean square here,
    peak_level: float  # unless that would put its peak above this
    fast: _Effort
    best: _Effort


class _Grid(NamedTuple):
    """One of ggml's tables, such as `iq2xxs_grid`, as the kernels read it.

    A digit is the index of one value's level. A point is any combination of digits, numbered with the first lowest.
    The points that the grid holds are its words (codewords).
    """

    levels: NDArray[np.float32]  # for each digit, ascending
    digits: NDArray[np.intp]  # (words, values in a word)
    words: NDArray[np.int32]  # the same, a nibble for each digit
    indices: NDArray[np.int32]  # for each point that is a word, which
    typical_level: float
    peak_level: float


_TUNINGS = {
    TensorType.IQ1_S: _Tuning(1, 0.8, 2.2, fast=_Effort(8, 1, 2, 1), best=_Effort(16, 4, 3, 2)),
    TensorType.IQ1_M: _Tuning(1, 0.8, 2.2, fast=_Effort(8, 1, 2, 1), best=_Effort(16, 5, 4, 3)),
    TensorType.IQ2_XXS: _Tuning(1 / 8, 3.0, 6.5, fast=_Effort(8, 2, 2, 1), best=_Effort(16, 7, 4, 3)),
    TensorType.IQ2_XS: _Tuning(1 / 8, 3.1, 6.5, fast=_Effort(8, 2, 2, 1), best=_Effort(16, 7, 5, 3)),
    TensorType.IQ2_S: _Tuning(1 / 8, 3.2, 6.5, fast=_Effort(8, 2, 2, 1), best=_Effort(16, 7, 4, 2)),
    TensorType.IQ3_XXS: _Tuning(1 / 4, 7.7, 16.5, fast=_Effort(8, 1, 4, 1), best=_Effort(16, 7, 7, 3)),
    TensorType.IQ3_S: _Tuning(1, 7.2, 16.5, fast=_Effort(8, 1, 4, 1), best=_Effort(16, 7, 5, 3)),
}
TYPES = frozenset(_TUNINGS)

_LIST_LENGTH = 16  # as in kernels/grid_formats.pxi
_building = Lock()


def encoder(
    source: TensorType, columns: int, importance: isa.Weighting | None, target: TensorType, *, best: bool
) -> isa.Coder:
    effort = _TUNINGS[target].best if best else _TUNINGS[target].fast
    with _building:
        grid, candidates = _grid(target), _candidates(target)
    return isa.kernels().GridQuantizer(source.id, columns, importance, target.id, grid, candidates, effort)


def decode(blocks: NDArray[np.uint8], type: TensorType, out: NDArray[np.float32]) -> None:
    with _building:
        grid = _grid(type)
    isa.kernels().decode_grid(blocks, type.id, grid, out)


@cache
def _grid(type: TensorType) -> _Grid:
    from gguf import quants

    format, tuning = getattr(quants, type.name), _TUNINGS[type]
    format.init_grid()
    levels = np.array(format.grid_map, np.float32)
    digits = np.searchsorted(levels, format.grid.reshape(format.grid_shape))
    places = np.arange(digits.shape[1])
    words = (digits @ 16**places).astype(np.int32)
    indices = np.zeros(len(levels) ** len(places), np.int32)
    indices[digits @ len(levels) ** places] = np.arange(len(digits))
    return _Grid(levels * np.float32(tuning.unit), digits, words, indices, tuning.typical_level, tuning.peak_level)


@cache
def _candidates(type: TensorType) -> NDArray[np.int32]:
    """For each point, the words nearest to it, nearest first."""
    grid = _grid(type)
    count = len(grid.words)
    # A rank is a distance, then an index. No two are equal, so every sorting routine gives the same lists.
    fronts, backs = (count * _distances(half, len(grid.levels)) for half in np.hsplit(grid.digits, 2))
    fronts += np.arange(count, dtype=np.int32)
    ranks = [np.sort(np.partition(fronts + back, _LIST_LENGTH)[:, :_LIST_LENGTH]) for back in backs]
    nearest: NDArray[np.int32] = np.concatenate(ranks) % count
    return grid.words.take(nearest)


def _distances(digits: NDArray[np.intp], radix: int) -> NDArray[np.int32]:
    """The squared distance from every combination of digits to each row of `digits`."""
    width = digits.shape[1]
    points = np.indices((radix,) * width, np.int32).reshape(width, -1, 1)[::-1]
    distances: NDArray[np.int32] = np.square(points - digits.T[:, None].astype(np.int32)).sum(axis=0, dtype=np.int32)
    return distances
