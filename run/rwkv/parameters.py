"""A model's tensors as float32: held in memory up to a limit, and past it read again, in pieces, at every use."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Self

import numpy as np

from ...formats.slabs import SLAB_VALUES, slabs
from ...formats.tensors import Floats, Tensor

HELD_VALUES = 1 << 28


@dataclass(frozen=True)
class Parameters:
    tensors: Mapping[str, Tensor]
    held: Mapping[str, Floats]
    prefix: str = ""

    @classmethod
    def load(cls, tensors: Mapping[str, Tensor]) -> Self:
        held, room = {}, HELD_VALUES
        for name, tensor in sorted(tensors.items(), key=lambda item: item[1].size):
            if (room := room - tensor.size) >= 0:
                held[name] = tensor.numpy()
        return cls(tensors, held)

    def under(self, prefix: str) -> Self:
        return replace(self, prefix=self.prefix + prefix)

    def __contains__(self, name: str) -> bool:
        return self.prefix + name in self.tensors

    def __getitem__(self, name: str) -> Floats:
        name = self.prefix + name
        return self.held[name] if name in self.held else self.tensors[name].numpy()

    def linear(self, module: str, x: Floats) -> Floats:
        """`x @ weight.T`"""
        name = f"{self.prefix}{module}.weight"
        if name in self.held:
            return x @ self.held[name].T
        tensor = self.tensors[name]
        return np.hstack([x @ tensor.values(*slab).T for slab in slabs(tensor.row_count, tensor.columns, SLAB_VALUES)])

    def rows(self, module: str, numbers: Sequence[int]) -> Floats:
        name = f"{self.prefix}{module}.weight"
        if name in self.held:
            return self.held[name][list(numbers)]
        return np.vstack([self.tensors[name].values(number, number + 1) for number in numbers])
