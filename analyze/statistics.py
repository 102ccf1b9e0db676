"""Statistics of a tensor's decoded values."""

import math
from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np

from ..formats.tensors import Tensor
from .scanning import Pieces, Scan, is_readable, pieces_of, sum_of_squares


@dataclass(frozen=True)
class Statistics:
    """The first four are of the finite values, and NaN if there are none. The last two are counts."""

    min: float
    max: float
    mean: float
    std: float
    zeros: int
    nonfinite: int


def measure(tensors: Mapping[str, Tensor], scan: Scan) -> dict[str, Statistics]:
    """Leaves out the tensors whose type cannot be decoded."""
    readable = {name: tensor for name, tensor in tensors.items() if is_readable(tensor)}
    return scan.map(lambda _, pieces: _statistics(pieces), readable)


def first_values(tensor: Tensor, count: int) -> list[float]:
    if not (count > 0 and tensor.size and is_readable(tensor)):
        return []
    values: list[float] = next(pieces_of(tensor, count * tensor.type.block_size)).numpy()[:count].tolist()
    return values


@np.errstate(all="ignore")
def _statistics(pieces: Pieces) -> Statistics:
    low, high, mean, deviation = math.inf, -math.inf, 0.0, 0.0
    count = zeros = nonfinite = 0
    for piece in pieces:
        values = piece.numpy()
        if not (finite := np.isfinite(values)).all():
            values = values[finite]
            nonfinite += piece.size - values.size
        if not values.size:
            continue
        low, high = min(low, float(values.min())), max(high, float(values.max()))
        zeros += int(np.count_nonzero(values == 0))
        # Each piece is centred on its own mean, which keeps a small spread around a large mean exact.
        centred = values.astype(np.float64)
        centred -= (own_mean := float(centred.mean()))
        shift, weight = own_mean - mean, values.size / (count + values.size)
        deviation += sum_of_squares(centred) + shift * shift * count * weight
        mean += shift * weight
        count += values.size
    if not count:
        return Statistics(math.nan, math.nan, math.nan, math.nan, 0, nonfinite)
    return Statistics(low, high, mean, math.sqrt(deviation / count), zeros, nonfinite)
