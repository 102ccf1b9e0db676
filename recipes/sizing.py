"""Finds the variant of a model that meets a size target."""

import math
from collections import Counter
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace

from ..formats.gguf import spec
from ..quant.errors import UnsupportedError
from ..quant.types import TensorType
from .budget import Option, allocate
from .by_format import BY_FORMAT
from .mixes import MIXES
from .recipe import SizeTarget
from .variant import Choice, Variant

TARGET_KEY = "quantize.target"


@dataclass(frozen=True)
class Fitter:
    target: SizeTarget
    base: Variant
    settled: Mapping[str, Choice]
    """The tensors whose types are not open to choice."""
    size_on_disk: Callable[[Variant], int]

    def require_within_reach(self, allowed: Mapping[str, Sequence[TensorType]]) -> None:
        """Reads no weights."""
        smallest = {name: min(types, key=lambda type: type.bits_per_weight) for name, types in allowed.items()}
        self.fit({name: [Option(type, 0)] for name, type in smallest.items()})

    def fit(self, options: Mapping[str, Sequence[Option]]) -> Variant:
        """The best of the options that fit."""
        target, tensors = self.target, self.base.model.tensors
        weights = sum(tensor.size for tensor in tensors.values())
        limit = math.floor(target.amount * weights / 8 if target.per_weight else target.amount)
        alignment = 1 if target.per_weight else spec.alignment_of(self.base.model.metadata, "the output")

        def cost(name: str, type: TensorType) -> int:
            return spec.padded(type.nbytes(tensors[name].size), alignment)

        def size(variant: Variant) -> int:
            if target.per_weight:
                return sum(cost(name, choice.type) for name, choice in variant.choices.items())
            return self.size_on_disk(variant)

        least = size(self._variant(allocate(options, cost, 0)))
        if least > limit:
            bits = f"{math.ceil(8000 * least / weights) / 1000} bits per weight"
            raise UnsupportedError.of(
                "size-out-of-reach",
                target.flag,
                f"{target.amount:.15g}{'' if target.per_weight else ' bytes'} is out of reach",
                f"the smallest this model can be is {bits if target.per_weight else f'{least} bytes'}",
            )
        # Larger tensors may take more shards, each with a header.
        spare = limit - least
        while (excess := size(variant := self._variant(allocate(options, cost, spare))) - limit) > 0:
            spare = max(0, spare - excess)
        return variant

    def _variant(self, choices: dict[str, Choice]) -> Variant:
        """Runtimes show the name of a mix, so it gets that of the type which holds most of the weights."""
        shares = Counter[TensorType]()
        for name, choice in choices.items():
            shares[choice.type] += self.base.model.tensors[name].size
        mixes = (mix for type, _ in shares.most_common() for mix in MIXES.values() if mix.base is type)
        stamp = BY_FORMAT["gguf"].stamp(next(mixes, MIXES["F16"])) | {TARGET_KEY: self.target.label}
        return replace(self.base, choices={**choices, **self.settled}).with_keys(stamp)
