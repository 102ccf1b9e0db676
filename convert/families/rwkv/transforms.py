"""The step and the rule that RWKV's targets need beyond the common ones."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from ....formats import views
from ....formats.sources import Bytes
from ....formats.tensors import Shape, Tensor
from ....quant.types import TensorType
from ...mapping.rules import Named, Pool, Rule
from ...mapping.steps import Exp

_FLOAT = np.finfo(np.float32)


@dataclass(frozen=True)
class BoundedExp(Exp):
    """The way back keeps clear of what `exp` gives only by rounding: 0, and a `ceiling` that it cannot reach."""

    ceiling: float = float("inf")

    def backward(self, tensor: Tensor) -> Tensor:
        return views.apply(_OpenInterval(TensorType.F32, tensor.shape, tensor, self.ceiling), "log")


@dataclass(frozen=True)
class Fuse(Rule):
    """Vectors of one length, stacked in `shape`."""

    sources: Sequence[str]
    target: str
    shape: Shape

    def forward(self, source: Pool) -> Named:
        yield self.target, views.reshape(views.stack([source.take(name) for name in self.sources]), self.shape)

    def backward(self, target: Pool) -> Named:
        fused = target.take(self.target, self.shape)
        for number, name in enumerate(self.sources):
            yield name, views.reshape(views.narrow(fused, 0, number, number + 1), self.shape[-1:])


@dataclass(frozen=True)
class _OpenInterval(Tensor):
    base: Tensor
    ceiling: float

    def rows(self, start: int, stop: int) -> Bytes:
        values = self.base.values(start, stop)
        values[values == 0] = _FLOAT.tiny
        values[values == self.ceiling] *= 1 - _FLOAT.epsneg
        return values.view(np.uint8)
