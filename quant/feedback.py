"""GPTQ-style error feedback.

It minimises `(q - w) H (q - w)ᵀ` for each row `w`, where the Hessian H is the covariance of the matrix's inputs.
Write H⁻¹ = UᵀU, with U upper triangular. Once column i is rounded with the error e, the best move for the later
columns is `-e * U[i, i+1:] / U[i, i]`, after which the loss that remains is `(e / U[i, i])²`. This is GPTQ's step.
"""

from dataclasses import dataclass, replace
from functools import cache, cached_property
from typing import Any, TypeAlias

import numpy as np
from numpy.typing import NDArray

from . import codec, fields, isa
from .types import TensorType

Floats: TypeAlias = NDArray[np.float32]
Order: TypeAlias = NDArray[np.intp]

_WIDEST_VECTOR = 16
_PANEL = 256
_TRIALS = {"reference": 64, "fast": 64, "best": 256}
# A signed type's extreme value falls on these multiples of an end of its table; a quarter try the shorter end.
_REACH = 0.75, 1.2
# The ends of any other type's range fall this many levels beyond its first and last.
_OVERHANG = -0.5, 1.0


@dataclass(frozen=True)
class Feedback:
    """A Hessian, factored for rounding."""

    order: Order
    """The columns, in the order in which they are rounded."""
    factor: Floats
    """In that order. Below the diagonal: `U[i, j] / U[i, i]` at [j, i]. On it: `U[i, i]⁻²`, up to a constant."""
    importance: Floats
    """The diagonal of H, in the matrix's own order."""

    @cached_property
    def pivots(self) -> Floats:
        """What each column's error costs once the later columns have made up for it, in the matrix's own order."""
        return self.factor.diagonal()[np.argsort(self.order)]


def group_size(type: TensorType) -> int:
    """How many neighbouring columns are rounded before any others."""
    return _empty(type).group_size if type in fields.UNPACKABLE else max(_PANEL, type.block_size)


def column_order(importance: Floats, group: int) -> Order:
    """GPTQ's act-order: the most important columns first. A group shares a scale and stays together."""
    if group >= _PANEL:
        return np.arange(len(importance))
    groups = importance.reshape(-1, group)
    within = np.argsort(-groups, axis=1, kind="stable") + group * np.arange(len(groups))[:, None]
    return within[np.argsort(-groups.sum(axis=1), kind="stable")].reshape(-1)


def encode(
    values: Floats, type: TensorType, feedback: Feedback, search: codec.Search = "fast", *, quick: bool = False
) -> NDArray[np.uint8]:
    """Rows of `type` bytes. `feedback` must be in the `column_order` for the type's `group_size`.

    `quick` tries a quarter of the scales.
    """
    if type not in fields.UNPACKABLE:
        return _encode_by_panel(values, type, feedback, search)
    rows, order = len(values), feedback.order
    # This fits each k-quant's d and dmin, and refuses what the type cannot store.
    first = fields.unpack(codec.encode(values, type, importance=feedback.pivots, search="fast"), type)
    per_block = type.block_size // first.group_size
    groups = order[:: first.group_size] // first.group_size

    def across_lanes(array: NDArray[Any]) -> Floats:
        padded = np.zeros((*array.shape[1:], rows + -rows % _WIDEST_VECTOR), np.float32)
        padded[..., :rows] = np.moveaxis(array, 0, -1)
        return padded

    given = across_lanes(values)[order]
    scales = across_lanes(np.stack([first.d, first.dmin], axis=-1))[groups // per_block]
    codes = np.empty_like(given)
    trials = _trials(type, _TRIALS[search] // (4 if quick else 1))
    isa.kernels().round_with_feedback(given, len(order), type.id, feedback.factor, trials, codes, scales)

    rounded = replace(first, codes=codes.astype(np.uint8)[np.argsort(order), :rows].T)
    scale, min = scales[np.argsort(groups), :, :rows].transpose(1, 2, 0)
    if per_block == 1:
        return fields.pack(replace(rounded, d=scale.astype(np.float16), dmin=min.astype(np.float16)))
    return fields.pack(replace(rounded, scales=scale.astype(np.int16), mins=min.astype(np.int16)))


def _encode_by_panel(values: Floats, type: TensorType, feedback: Feedback, search: codec.Search) -> NDArray[np.uint8]:
    """For types whose values cannot be rounded one by one: errors pass only from each panel to the later ones."""
    values, panels, width = values.copy(), [], group_size(type)
    for start in range(0, values.shape[1], width):
        panel, later = slice(start, start + width), slice(start + width, None)
        own = feedback.factor[panel, panel]
        unmixing = np.linalg.inv(np.tril(own, -1) + np.eye(len(own), dtype=np.float32))
        importance = own.diagonal() @ unmixing**2
        panels.append(codec.encode(values[:, panel], type, importance=importance, search=search))
        errors = (values[:, panel] - codec.decode(panels[-1], type)) @ unmixing.T
        values[:, later] -= errors @ feedback.factor[later, panel].T
    return np.concatenate(panels, axis=1)


@cache
def _empty(type: TensorType) -> fields.Fields:
    return fields.unpack(np.zeros((1, type.block_bytes), np.uint8), type)


@cache
def _trials(type: TensorType, count: int) -> Floats:
    """For each scale to try, the levels on which it puts a group's least and greatest values."""
    table = _empty(type).table
    if table[0] < 0:
        # Here "least" is zero, and "greatest" is the value furthest from it, which may take either end of the table.
        flipped = count // 4
        ends = [end * np.linspace(*_REACH, n) for end, n in ((table[0], count - flipped), (table[-1], flipped))]
        levels = np.concatenate([table[:1], np.concatenate(ends)[1:]])
        return np.stack([np.zeros(count), levels], axis=1, dtype=np.float32)
    # Multiples of these two irrationals cover a square evenly, however many are taken.
    overhang = np.interp(np.arange(count)[:, None] * [0.7548776662, 0.5698402910] % 1, (0, 1), _OVERHANG)
    overhang[0] = 0
    return np.asarray(table[[0, -1]] + overhang * [-1, 1], np.float32)
