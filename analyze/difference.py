"""How one model differs from another, which is taken as the reference."""

import math
from dataclasses import dataclass, field, replace
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from ..formats.gguf import shards, values
from ..formats.metadata import Metadata, plain
from ..formats.model import Model
from ..formats.sources import MemorySource
from ..formats.tensors import Shape, Stored, Tensor
from ..quant.errors import Notice
from .scanning import Pieces, Scan, is_readable, pieces_of, sum_of_squares


@dataclass(frozen=True)
class KeyDifference:
    """A side's type and value are None if it lacks the key."""

    key: str
    type_a: str | None
    type_b: str | None
    a: Any
    b: Any


@dataclass(frozen=True)
class TensorDifference:
    """A side's type and shape are None if it lacks the tensor. The errors are None if there is nothing to subtract."""

    name: str
    type_a: str | None
    type_b: str | None
    shape_a: Shape | None
    shape_b: Shape | None
    error: float | None
    """|b - a| / |a|, in the Euclidean norm. It is infinite if a is zero, or a value that differs is not finite."""
    max_error: float | None
    """The largest absolute difference of one value."""


@dataclass(frozen=True)
class Difference:
    metadata: tuple[KeyDifference, ...]
    tensors: tuple[TensorDifference, ...]
    """Those that differ, worst first."""
    identical_tensors: int
    """How many have the same type, shape and bytes."""
    error: float
    """Over all the tensors that could be subtracted, the identical ones too."""
    warnings: tuple[Notice, ...] = field(default=(), compare=False)


class _Sums(NamedTuple):
    identical: bool
    signal: float
    noise: float
    peak: float


def compare(a: Model, b: Model, scan: Scan) -> Difference:
    paired = {name: t for name, t in a.tensors.items() if name in b.tensors and _same_shape(t, b.tensors[name])}
    sums = scan.map(lambda name, pieces: _subtract(pieces, pieces_of(b.tensors[name])), paired)
    identical = {name for name, found in sums.items() if found.identical}
    sums = {name: found for name, found in sums.items() if not math.isnan(found.noise)}
    tensors = [
        _tensor_difference(name, a.tensors.get(name), b.tensors.get(name), sums.get(name))
        for name in {**a.tensors, **b.tensors}
        if name not in identical
    ]
    tensors.sort(key=lambda tensor: (tensor.error is not None, -(tensor.error or 0)))
    overall = _relative(sum(found.noise for found in sums.values()), sum(found.signal for found in sums.values()))
    keys = _key_differences(shards.unsplit(a.metadata), shards.unsplit(b.metadata))
    return Difference(keys, tuple(tensors), len(identical), overall)


def _key_differences(a: Metadata, b: Metadata) -> tuple[KeyDifference, ...]:
    def side(metadata: Metadata, key: str) -> tuple[str | None, Any]:
        return (values.type_of(metadata[key]), plain(metadata[key])) if key in metadata else (None, None)

    changed = [key for key in a | b if not (key in a and key in b and values.same(a[key], b[key]))]
    sides = [(key, *side(a, key), *side(b, key)) for key in changed]
    return tuple(KeyDifference(key, type_a, type_b, old, new) for key, type_a, old, type_b, new in sides)


def _same_shape(a: Tensor, b: Tensor) -> bool:
    """ggml does not tell (1, n) from (n,), and its tools write either."""
    return (1,) * len(b.shape) + a.shape == (1,) * len(a.shape) + b.shape


def _tensor_difference(name: str, a: Tensor | None, b: Tensor | None, sums: _Sums | None) -> TensorDifference:
    errors = (_relative(sums.noise, sums.signal), sums.peak) if sums else (None, None)
    (type_a, shape_a), (type_b, shape_b) = ((t.type.name, t.shape) if t else (None, None) for t in (a, b))
    return TensorDifference(name, type_a, type_b, shape_a, shape_b, *errors)


def _relative(noise: float, signal: float) -> float:
    if not noise:
        return 0.0
    return math.sqrt(noise / signal) if signal and math.isfinite(noise) else math.inf


@np.errstate(all="ignore")
def _subtract(pieces_a: Pieces, pieces_b: Pieces) -> _Sums:
    """The noise is NaN if a type cannot be decoded."""
    identical, signal, noise, peak = True, 0.0, 0.0, 0.0
    for a, b in zip(map(_held, pieces_a), map(_held, pieces_b), strict=True):
        same = a.type is b.type and a.source == b.source
        identical &= same
        if not (is_readable(a) and is_readable(b)):
            noise = math.nan
            continue
        reference = a.numpy().astype(np.float64)
        if not math.isfinite(own := sum_of_squares(reference)):
            own = sum_of_squares(reference[np.isfinite(reference)])
        signal += own
        if not same:
            errors = _errors(reference, b.numpy())
            noise += sum_of_squares(errors)
            peak = max(peak, float(errors.max()))
    return _Sums(identical, signal, noise, peak)


def _held(piece: Stored) -> Stored:
    """In memory, so that comparing and decoding it take one read."""
    return replace(piece, source=MemorySource(piece.rows(0, 1).tobytes()), offset=0)


def _errors(a: NDArray[np.float64], b: NDArray[Any]) -> NDArray[np.float64]:
    errors: NDArray[np.float64] = np.abs(a - b)
    if np.isnan(errors.max()):
        agreed = (a == b) | (np.isnan(a) & np.isnan(b))
        errors = np.where(agreed, 0, np.where(np.isnan(errors), np.inf, errors))
    return errors
