"""Finds the variant of a model that meets a size target."""

import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import TypeAlias

from ..architectures.buffers import copies
from ..formats.gguf import spec
from ..formats.model import Model
from ..quant.errors import UnsupportedError
from ..quant.types import TensorType
from .budget import Option, allocate
from .recipe import Measure, SizeTarget
from .variant import Choice, Variant

Scale: TypeAlias = Callable[[SizeTarget, Variant], int]
"""Gives the bytes that a variant takes where a target counts them: on disk, or in memory."""

# More bits than this lose next to nothing less, and every token waits for them.
_FINEST_IN_MEMORY = TensorType.Q8_0


@dataclass(frozen=True)
class Fitter:
    target: SizeTarget
    model: Model
    variant_of: Callable[[dict[str, Choice]], Variant]
    scale: Scale

    def reaches(self, allowed: Mapping[str, Sequence[TensorType]]) -> bool:
        """Whether any choice among these types meets the target. Reads no weights."""
        return self._size(self.smallest(allowed)) <= self._limit

    def smallest(self, allowed: Mapping[str, Sequence[TensorType]]) -> Variant:
        least = {name: [Option(min(types, key=lambda t: self._cost(name, t)), 0)] for name, types in allowed.items()}
        return self._within(least, 0)

    def require_fitting(self, smallest: Variant) -> int:
        """The bytes that the smallest variant leaves to spend."""
        target, least = self.target, self._size(smallest)
        if least <= self._limit:
            return self._limit - least
        bits = math.ceil(8000 * least / self._weights) / 1000
        remedy = {
            Measure.FILE: f"the smallest this model can be is {least} bytes",
            Measure.WEIGHT: f"the smallest this model can be is {bits} bits per weight",
            Measure.MEMORY: f"the least this model can need is {least} bytes, or less with a smaller --fit-context",
        }[target.measure]
        cause = f"{target.amount:.15g}{'' if target.measure is Measure.WEIGHT else ' bytes'} is out of reach"
        raise UnsupportedError.of("size-out-of-reach", target.flag, cause, remedy)

    def fit(self, options: Mapping[str, Sequence[Option]]) -> Variant:
        """The best of the options that fit."""
        if self.target.measure is Measure.MEMORY:
            options = {name: _worth_running(each) for name, each in options.items()}
        # A file that is copied records no source, and so may fit where the smallest variant's header would not.
        best = {name: [min(each, key=lambda o: (o.loss, o.type.bits_per_weight))] for name, each in options.items()}
        if self._size(variant := self._within(best, 0)) <= self._limit:
            return variant
        spare = self.require_fitting(self._within(options, 0))
        # Larger tensors may take more shards, each with a header.
        while (excess := self._size(variant := self._within(options, spare)) - self._limit) > 0:
            spare = max(0, spare - excess)
        return variant

    @cached_property
    def _weights(self) -> int:
        return sum(tensor.size for tensor in self.model.tensors.values())

    @cached_property
    def _limit(self) -> int:
        amount = self.target.amount
        return math.floor(amount * self._weights / 8 if self.target.measure is Measure.WEIGHT else amount)

    def _cost(self, name: str, type: TensorType) -> int:
        nbytes = type.nbytes(self.model.tensors[name].size)
        if self.target.measure is Measure.FILE:
            return spec.padded(nbytes, spec.alignment_of(self.model.metadata, "the output"))
        return nbytes * copies(self.model, name, type) if self.target.measure is Measure.MEMORY else nbytes

    def _size(self, variant: Variant) -> int:
        if self.target.measure is Measure.WEIGHT:
            return sum(self._cost(name, choice.type) for name, choice in variant.choices.items())
        return self.scale(self.target, variant)

    def _within(self, options: Mapping[str, Sequence[Option]], spare: int) -> Variant:
        return self.variant_of(allocate(options, self._cost, spare))


def _worth_running(options: Sequence[Option]) -> Sequence[Option]:
    return [each for each in options if each.type.bits_per_weight <= _FINEST_IN_MEMORY.bits_per_weight] or options
