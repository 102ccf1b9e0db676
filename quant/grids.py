"""The code-book types, IQ1 to IQ3: their tables, and how hard each search tries. The kernels are kernels/grid*.pxi."""

from functools import cache
from threading import Lock
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from . import isa
from .types import TensorType


class Effort(NamedTuple):
    typical_level: float
    peak_level: float = 100.0
    emphasis: float = 0.0
    inflation: float = 1.0
    depth: int = 16
    probes: int = 1
    probe_depth: int = 16
    scales: int = 3
    ds: int = 1
    k0: float = 1.0
    k1: float = 4.0
    k2: float = 0.06
    k4: float = 8.0
    k3: float = 0.02


class CodeBook(NamedTuple):
    """A point is any combination of levels, numbered with its first digit lowest. Some points are words."""

    levels: NDArray[np.float32]  # ascending, in units of d * (2 * scale + 1)
    digits: NDArray[np.intp]  # (words, values in a word)
    words: NDArray[np.int32]  # the same, a nibble for each digit
    indices: NDArray[np.int32]  # for each point that is a word, which


_FAST = {
    TensorType.IQ1_S: Effort(0.85),
    TensorType.IQ1_M: Effort(0.85),
    TensorType.IQ2_XXS: Effort(2.9),
    TensorType.IQ2_XS: Effort(3.0),
    TensorType.IQ2_S: Effort(3.1),
    TensorType.IQ3_XXS: Effort(6.5, 17, depth=8, probe_depth=8, scales=4),
    TensorType.IQ3_S: Effort(6.5, 17, depth=8, probe_depth=8, scales=4),
}
_BEST = {type: effort._replace(depth=32, probes=3, scales=5, ds=2) for type, effort in _FAST.items()}
TYPES = frozenset(_FAST)

# ggml's tables hold multiples of these.
_UNITS = {TensorType.IQ2_XXS: 1 / 8, TensorType.IQ2_XS: 1 / 8, TensorType.IQ2_S: 1 / 8, TensorType.IQ3_XXS: 1 / 4}
_WIDEST_VECTOR = 16
_building = Lock()


def encode(
    data: NDArray[np.uint8],
    source: TensorType,
    columns: int,
    importance: NDArray[np.float32] | None,
    out: NDArray[np.uint8],
    target: TensorType,
    best: bool,
) -> int:
    """Returns the first row that cannot be stored, or -1."""
    effort = (_BEST if best else _FAST)[target]
    with _building:
        book, candidates = _code_book(target), _candidates(target, effort.depth)
    return isa.kernels().encode_grid(data, source.id, columns, importance, out, target.id, book, candidates, effort)


def decode(blocks: NDArray[np.uint8], type: TensorType, out: NDArray[np.float32]) -> None:
    with _building:
        book = _code_book(type)
    isa.kernels().decode_grid(blocks, type.id, book, out)


@cache
def _code_book(type: TensorType) -> CodeBook:
    from gguf import quants

    format = getattr(quants, type.name)
    format.init_grid()
    grid = format.grid.reshape(format.grid_shape)
    levels = np.array(format.grid_map, np.float32)
    digits, places = np.searchsorted(levels, grid), np.arange(grid.shape[1])
    indices = np.zeros(len(levels) ** len(places), np.int32)
    indices[digits @ len(levels) ** places] = np.arange(len(grid))
    return CodeBook(levels * np.float32(_UNITS.get(type, 1)), digits, (digits @ 16**places).astype(np.int32), indices)


@cache
def _candidates(type: TensorType, depth: int) -> NDArray[np.int32]:
    """For each point in turn, the `depth` nearest words; then room for a vector to read past the last."""
    book = _code_book(type)
    count, width = book.digits.shape
    # A rank is a distance, then an index. No two are equal, so every sorting routine gives the same lists.
    fronts = _distances(book.digits[:, : width // 2], len(book.levels)) * count + np.arange(count, dtype=np.int32)
    backs = _distances(book.digits[:, width // 2 :], len(book.levels)) * count
    ranks = np.concatenate([np.partition(fronts + back, depth)[:, :depth].copy() for back in backs])
    return np.pad(book.words[np.sort(ranks).ravel() % count], (0, _WIDEST_VECTOR))


def _distances(digits: NDArray[np.intp], radix: int) -> NDArray[np.int32]:
    """(points, words): the squared distance from every combination of digits to each row of `digits`."""
    width = digits.shape[1]
    points = np.indices((radix,) * width).reshape(width, -1)[::-1]
    return sum(np.square(point[:, None] - digit) for point, digit in zip(points, digits.T, strict=True)).astype(
        np.int32
    )
