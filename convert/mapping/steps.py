"""Reversible changes to one tensor."""

import math
from abc import ABC, abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import accumulate, pairwise

import numpy as np

from ...formats import views
from ...formats.tensors import Shape, Tensor, constant


class Step(ABC):
    @abstractmethod
    def forward(self, tensor: Tensor) -> Tensor: ...

    @abstractmethod
    def backward(self, tensor: Tensor) -> Tensor: ...


def apply_steps(steps: Sequence[Step], tensor: Tensor) -> Tensor:
    for step in steps:
        tensor = step.forward(tensor)
    return tensor


def undo_steps(steps: Sequence[Step], tensor: Tensor) -> Tensor:
    for step in reversed(steps):
        tensor = step.backward(tensor)
    return tensor


@dataclass(frozen=True)
class Interleave(Step):
    """transformers rotates each head's first half against its second; llama.cpp rotates neighbouring rows."""

    head_size: int

    def forward(self, tensor: Tensor) -> Tensor:
        return _swap(tensor, 0, 2, self.head_size // 2, 1)

    def backward(self, tensor: Tensor) -> Tensor:
        return _swap(tensor, 0, self.head_size // 2, 2, 1)


@dataclass(frozen=True)
class GroupedToTiled(Step):
    """Reorders heads from `repeat_interleave`'s order to `repeat`'s: a1 a2 b1 b2 becomes a1 b1 a2 b2."""

    groups: int
    group_size: int
    head_size: int
    axis: int = 0
    start: int = 0
    """Where along the axis the heads begin. They run to its end."""

    def forward(self, tensor: Tensor) -> Tensor:
        return self._reorder(tensor, self.groups, self.group_size)

    def backward(self, tensor: Tensor) -> Tensor:
        return self._reorder(tensor, self.group_size, self.groups)

    def _reorder(self, tensor: Tensor, outer: int, inner: int) -> Tensor:
        if not self.start:
            return _swap(tensor, self.axis, outer, inner, self.head_size)
        before, heads = _cut(tensor, self.axis, (self.start, tensor.shape[self.axis] - self.start))
        return views.concatenate([before, _swap(heads, self.axis, outer, inner, self.head_size)], self.axis)


@dataclass(frozen=True)
class Deinterleave(Step):
    """A matrix whose rows repeat a run of parts of these sizes gets all of each part together: abab becomes aabb."""

    sizes: tuple[int, ...]

    def forward(self, tensor: Tensor) -> Tensor:
        *lead, height, width = tensor.shape
        runs = views.reshape(tensor, (*lead, height // sum(self.sizes), sum(self.sizes), width))
        parts = _cut(runs, -2, self.sizes)
        return views.concatenate([views.reshape(p, (*lead, p.shape[-3] * p.shape[-2], width)) for p in parts], -2)

    def backward(self, tensor: Tensor) -> Tensor:
        *lead, height, width = tensor.shape
        count = height // sum(self.sizes)
        parts = _cut(tensor, -2, [count * size for size in self.sizes])
        runs = [views.reshape(part, (*lead, count, part.shape[-2] // count, width)) for part in parts]
        return views.reshape(views.concatenate(runs, -2), tensor.shape)


@dataclass(frozen=True)
class Reshape(Step):
    """Undone by the rule, which knows the source's shape. It must therefore be a rule's first step."""

    shape: Shape

    def forward(self, tensor: Tensor) -> Tensor:
        return views.reshape(tensor, self.shape)

    def backward(self, tensor: Tensor) -> Tensor:
        return tensor


@dataclass(frozen=True)
class Transpose(Step):
    """Swaps the last two axes."""

    def forward(self, tensor: Tensor) -> Tensor:
        return views.swapaxes(tensor, -2, -1)

    def backward(self, tensor: Tensor) -> Tensor:
        return self.forward(tensor)


@dataclass(frozen=True)
class DropRows(Step):
    """Leaves out the first rows, which come back as zeros."""

    rows: int

    def forward(self, tensor: Tensor) -> Tensor:
        return views.narrow(tensor, 0, self.rows, tensor.shape[0])

    def backward(self, tensor: Tensor) -> Tensor:
        return views.concatenate([constant(np.zeros((1, tensor.columns)))] * self.rows + [tensor])


@dataclass(frozen=True)
class PadRows(Step):
    """Adds copies of the first row at the end."""

    rows: int

    def forward(self, tensor: Tensor) -> Tensor:
        return views.concatenate([tensor, *[views.narrow(tensor, 0, 0, 1)] * self.rows])

    def backward(self, tensor: Tensor) -> Tensor:
        return views.narrow(tensor, 0, 0, tensor.shape[0] - self.rows)


@dataclass(frozen=True)
class AppendZeros(Step):
    """Adds blocks of zeros at the end, each as large as the tensor."""

    blocks: int

    def forward(self, tensor: Tensor) -> Tensor:
        return views.concatenate([tensor, *[views.apply(tensor, "multiply", 0)] * self.blocks])

    def backward(self, tensor: Tensor) -> Tensor:
        return views.narrow(tensor, 0, 0, tensor.shape[0] // (1 + self.blocks))


@dataclass(frozen=True)
class Add(Step):
    amount: float

    def forward(self, tensor: Tensor) -> Tensor:
        return views.apply(tensor, "add", self.amount)

    def backward(self, tensor: Tensor) -> Tensor:
        return views.apply(tensor, "add", -self.amount)


@dataclass(frozen=True)
class Scale(Step):
    factor: float

    def forward(self, tensor: Tensor) -> Tensor:
        return views.apply(tensor, "multiply", self.factor)

    def backward(self, tensor: Tensor) -> Tensor:
        return views.apply(tensor, "divide", self.factor)


@dataclass(frozen=True)
class ScaleParts(Step):
    """Runs of rows of these lengths each have a factor of their own."""

    lengths: tuple[int, ...]
    factors: tuple[float, ...]

    def forward(self, tensor: Tensor) -> Tensor:
        return self._each(tensor, "multiply")

    def backward(self, tensor: Tensor) -> Tensor:
        return self._each(tensor, "divide")

    def _each(self, tensor: Tensor, function: str) -> Tensor:
        parts = zip(_cut(tensor, 0, self.lengths), self.factors, strict=True)
        return views.concatenate([views.apply(part, function, factor) for part, factor in parts])


@dataclass(frozen=True)
class Exp(Step):
    def forward(self, tensor: Tensor) -> Tensor:
        return views.apply(tensor, "exp")

    def backward(self, tensor: Tensor) -> Tensor:
        return views.apply(tensor, "log")


@dataclass(frozen=True)
class Softplus(Step):
    def forward(self, tensor: Tensor) -> Tensor:
        return views.apply(tensor, "logaddexp")

    def backward(self, tensor: Tensor) -> Tensor:
        return views.apply(views.apply(views.apply(tensor, "exp"), "add", -1), "log")


@dataclass(frozen=True)
class Clip(Step):
    """Brings bounds that may be infinite within `limit` of zero, since no file is written with an infinity."""

    limit: float

    def forward(self, tensor: Tensor) -> Tensor:
        return views.apply(tensor, "clip", self.limit)

    def backward(self, tensor: Tensor) -> Tensor:
        return tensor


@dataclass(frozen=True)
class RollRows(Step):
    """Moves the first rows to the end."""

    rows: int

    def forward(self, tensor: Tensor) -> Tensor:
        return views.concatenate(_cut(tensor, 0, (self.rows, tensor.shape[0] - self.rows))[::-1])

    def backward(self, tensor: Tensor) -> Tensor:
        return RollRows(tensor.shape[0] - self.rows).forward(tensor)


def _cut(tensor: Tensor, axis: int, lengths: Sequence[int]) -> list[Tensor]:
    return [views.narrow(tensor, axis, start, stop) for start, stop in pairwise(accumulate(lengths, initial=0))]


def _swap(tensor: Tensor, axis: int, outer: int, inner: int, size: int) -> Tensor:
    """Reads each stretch of an axis of a vector or matrix as `outer` by `inner` items of `size`, and transposes it."""
    if 1 in (outer, inner):
        return tensor
    item = (size, tensor.columns) if axis < len(tensor.shape) - 1 else (size,)
    stretches = tensor.size // (outer * inner * math.prod(item))
    return views.reshape(views.swapaxes(views.reshape(tensor, (stretches, outer, inner, *item)), 1, 2), tensor.shape)
