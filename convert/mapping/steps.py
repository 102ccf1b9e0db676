"""Reversible changes to one tensor."""

from abc import ABC, abstractmethod
from dataclasses import dataclass

from ...formats import views
from ...formats.tensors import Shape, Tensor


class Step(ABC):
    @abstractmethod
    def forward(self, tensor: Tensor) -> Tensor: ...

    @abstractmethod
    def backward(self, tensor: Tensor) -> Tensor: ...


@dataclass(frozen=True)
class Interleave(Step):
    """transformers rotates each head's first half against its second; llama.cpp rotates neighbouring rows."""

    head_size: int

    def forward(self, tensor: Tensor) -> Tensor:
        return self._swap(tensor, 2, self.head_size // 2)

    def backward(self, tensor: Tensor) -> Tensor:
        return self._swap(tensor, self.head_size // 2, 2)

    def _swap(self, tensor: Tensor, outer: int, inner: int) -> Tensor:
        heads = tensor.shape[0] // self.head_size
        split = views.reshape(tensor, (heads, outer, inner, tensor.size // tensor.shape[0]))
        return views.reshape(views.swapaxes(split, 1, 2), tensor.shape)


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
