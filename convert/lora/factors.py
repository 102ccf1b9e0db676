"""Carries lora_A and lora_B through a family's reshapes and permutations, to the GGUF's lora_a and lora_b.

An update is held as two tensors with the rank as an added last axis. Each has length 1 on the axes that belong to the
other, so that the update is `(left * right).sum(-1)`, and a view of the sum is the same view of each.
"""

import math
from collections.abc import Callable, Iterator
from dataclasses import fields, is_dataclass
from itertools import groupby
from typing import NamedTuple

import numpy as np

from ...formats import views
from ...formats.tensors import Shape, Stored, Tensor, constant
from .updates import Updated


class NotLowRankError(Exception):
    """A view mixes rows with columns, or is not linear."""


class Factors(NamedTuple):
    left: Tensor
    right: Tensor

    def each(self, view: Callable[[Tensor], Tensor]) -> "Factors":
        return Factors(view(self.left), view(self.right))


def input_tensors(value: object) -> Iterator[Tensor]:
    """A tensor, and all those that it is made from."""
    if isinstance(value, Tensor):
        yield value
    if isinstance(value, tuple):
        for item in value:
            yield from input_tensors(item)
    elif is_dataclass(value) and not isinstance(value, Stored):
        for field in fields(value):
            yield from input_tensors(getattr(value, field.name))


def matrices(tensor: Tensor, alpha: float) -> tuple[Tensor, Tensor] | None:
    """`b` and `a`, such that `alpha / rank * b @ a` is what the adapter adds to each matrix of the tensor."""
    if (factors := _trace(tensor, alpha)) is None:
        return None
    if len(tensor.shape) >= 2:
        *stack, height, width = tensor.shape
        rank = factors.left.columns
        for down, across in (factors, factors[::-1]):
            if (down.shape, across.shape) == ((*stack, height, 1, rank), (*stack, 1, width, rank)):
                b, a = views.reshape(down, (*stack, height, rank)), views.reshape(across, (*stack, width, rank))
                return b, views.swapaxes(a, -2, -1)
    raise NotLowRankError


def _trace(tensor: Tensor, alpha: float) -> Factors | None:
    if not any(isinstance(part, Updated) for part in input_tensors(tensor)):
        return None
    if isinstance(tensor, Updated):
        u = tensor.update
        left = views.apply(u.left, "multiply", u.scale * u.rank / alpha)
        right = views.swapaxes(u.right, 0, 1)
        return Factors(views.reshape(left, (u.shape[0], 1, u.rank)), views.reshape(right, (1, u.shape[1], u.rank)))
    if isinstance(tensor, views._Joined):
        return _join([_trace(part, alpha) for part in tensor.parts], tensor)
    if not isinstance(tensor, views._View) or (factors := _trace(tensor.base, alpha)) is None:
        raise NotLowRankError
    match tensor:
        case views._Reshaped():
            return _reshape(factors, tensor.shape)
        case views._Narrowed(axis=axis, start=start):
            stop = start + tensor.shape[axis]
            return factors.each(lambda side: views.narrow(side, axis, start, stop) if side.shape[axis] > 1 else side)
        case views._Reordered(low=low, high=high):
            return factors.each(
                lambda side: views.swapaxes(side, low, high) if side.shape[low] * side.shape[high] > 1 else side
            )
        case views._Transposed():
            return factors.each(lambda side: views.swapaxes(side, -3, -2))
        case views._Mapped(function="identity" | "add"):
            return factors
        case views._Mapped(function="multiply" | "divide"):
            return Factors(views.apply(factors.left, tensor.function, tensor.argument), factors.right)
    raise NotLowRankError


def _reshape(factors: Factors, shape: Shape) -> Factors:
    """Axes may be joined and divided within each run of them that belongs to the same sides."""
    axes = [lengths for lengths in zip(*(side.shape[:-1] for side in factors), strict=True) if max(lengths) > 1]
    runs = (
        (owners, math.prod(map(max, run)))
        for owners, run in groupby(axes, lambda lengths: [length > 1 for length in lengths])
    )
    owners, room = [False, False], 1
    new_axes = []
    for length in shape:
        if room == 1 and length > 1:
            owners, room = next(runs)
        room, spill = divmod(room, length)
        if spill:
            raise NotLowRankError
        new_axes.append([length if owns else 1 for owns in owners])
    shapes = zip(*new_axes, strict=True)
    return Factors(*(_reshaped(side, (*own, side.columns)) for side, own in zip(factors, shapes, strict=True)))


def _reshaped(side: Tensor, shape: Shape) -> Tensor:
    """A side that comes back to its shape is equal to what it was, which `_join` relies on."""
    return views.reshape(side.base if isinstance(side, views._Reshaped) else side, shape)


def _join(parts: list[Factors | None], joined: views._Joined) -> Factors:
    """Parts must share the side that the axis does not belong to, unless they are whole matrices in a stack."""
    axis = joined.axis
    model = next(part for part in parts if part)
    lengths = [part.shape[axis] for part in joined.parts]
    sides = []
    for index, side in enumerate(model):
        own = [part[index] if part else None for part in parts]
        shapes = [(*side.shape[:axis], length, *side.shape[axis + 1 :]) for length in lengths]
        if all(piece is None or piece.shape == shape for piece, shape in zip(own, shapes, strict=True)):
            pieces = [piece or constant(np.zeros(shape)) for piece, shape in zip(own, shapes, strict=True)]
            sides.append(views.concatenate(pieces, axis))
        elif side.shape[axis] == 1 and all(piece in (None, side) for piece in own):
            sides.append(side)
        else:
            raise NotLowRankError
    return Factors(*sides)
