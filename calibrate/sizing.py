"""A size target, and the variant of a model that meets it."""

import math
from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

from ..convert.plan import Variant
from ..convert.selection import Choice
from ..convert.targets import TARGETS
from ..formats.gguf import spec
from ..formats.metadata import Metadata
from ..quant.errors import OptionError, UnsupportedError
from ..quant.mixes import MIXES
from ..quant.types import TensorType
from .budget import Option, allocate


@dataclass(frozen=True)
class Goal:
    """At most `amount` bytes in all the model's files, or that many bits for each weight."""

    amount: float
    per_weight: bool

    def __post_init__(self) -> None:
        if not 0 < self.amount < 2**63:
            raise OptionError(f"{self.flag} must be a positive number, not {self.amount}")

    @property
    def flag(self) -> str:
        return "--target-bpw" if self.per_weight else "--target-size"

    @property
    def label(self) -> str:
        """What stands for a type in the file's name."""
        return f"{self.amount:.12g}BPW" if self.per_weight else f"{self.amount / 1e6:.12g}MB"

    def require_within_reach(
        self, base: Variant, allowed: Mapping[str, Sequence[TensorType]], shard_size: int | None
    ) -> None:
        """Reads no weights."""
        smallest = {name: min(types, key=lambda type: type.bits_per_weight) for name, types in allowed.items()}
        self.fit(base, {name: [Option(type, 0)] for name, type in smallest.items()}, shard_size)

    def fit(self, base: Variant, options: Mapping[str, Sequence[Option]], shard_size: int | None) -> Variant:
        """`base` with the best of the options that fit."""
        tensors = base.model.tensors
        weights = sum(tensor.size for tensor in tensors.values())
        limit = math.floor(self.amount * weights / 8 if self.per_weight else self.amount)
        alignment = 1 if self.per_weight else spec.alignment_of(base.model.metadata, "the output")

        def cost(name: str, type: TensorType) -> int:
            return spec.padded(type.nbytes(tensors[name].size), alignment)

        def size(variant: Variant) -> int:
            if self.per_weight:
                return sum(cost(name, choice.type) for name, choice in variant.choices.items())
            return sum(file.layout.size for file in variant.plan(Path("model.gguf"), max_size=shard_size))

        least = size(self._variant(base, allocate(options, cost, 0)))
        if least > limit:
            smallest = f"{math.ceil(8000 * least / weights) / 1000} bits per weight"
            raise UnsupportedError(
                f"{self.flag} {self.amount:.15g} is out of reach; "
                f"the smallest this model can be is {smallest if self.per_weight else f'{least} bytes'}"
            )
        # Larger tensors may take more shards, each with a header.
        spare = limit - least
        while (excess := size(variant := self._variant(base, allocate(options, cost, spare))) - limit) > 0:
            spare = max(0, spare - excess)
        return variant

    def _variant(self, base: Variant, choices: dict[str, Choice]) -> Variant:
        """Runtimes show the name of a mix, so it gets that of the type which holds most of the weights."""
        shares = Counter[TensorType]()
        for name, choice in choices.items():
            shares[choice.type] += base.model.tensors[name].size
        mixes = (mix for type, _ in shares.most_common() for mix in MIXES.values() if mix.base is type)
        stamp: Metadata = TARGETS["gguf"].stamp(next(mixes, MIXES["F16"]))
        stamp["quantize.target"] = self.label
        return replace(base, model=replace(base.model, metadata=base.model.metadata | stamp), choices=choices)


def goals_of(sizes: Iterable[int], bits: Iterable[float]) -> list[Goal]:
    return list(dict.fromkeys([*(Goal(size, False) for size in sizes), *(Goal(amount, True) for amount in bits)]))
