"""What a user asks of the types in a file. `convert` and `quantize` share it."""

import re
from collections.abc import Mapping
from dataclasses import dataclass, field
from enum import Enum
from typing import NamedTuple

from ..formats.locations import StrPath
from ..formats.metadata import Value
from ..quant.codec import Search
from ..quant.errors import OptionError
from ..quant.types import TensorType
from .mixes import Mix

COPY = "COPY"


class Measure(Enum):
    """What a size target bounds. Each value is the option that asks for it."""

    FILE = "--target-size"
    """The bytes in all the model's files."""
    WEIGHT = "--target-bpw"
    """The bits for each weight."""
    MEMORY = "--fit"
    """The bytes that llama.cpp allocates to run the model."""


@dataclass(frozen=True)
class SizeTarget:
    amount: float
    measure: Measure
    context: int | None = None
    """In tokens, for a target in memory. None is for the default."""

    def __post_init__(self) -> None:
        if not 0 < self.amount < 2**63:
            raise OptionError.of("bad-option", self.flag, f"it must be a positive number, not {self.amount}")

    @property
    def flag(self) -> str:
        return self.measure.value

    @property
    def label(self) -> str:
        """What stands for a type in the result, and in the file's name and metadata."""
        if self.measure is Measure.WEIGHT:
            return f"{self.amount:.12g}BPW"
        return f"{self.amount / 1e6:.12g}MB" if self.measure is Measure.FILE else f"fit-{self.amount / 1e9:.12g}GB"


class TypePattern(NamedTuple):
    """One `--tensor-type`."""

    pattern: re.Pattern[str]
    type: TensorType

    @property
    def reason(self) -> str:
        return f"--tensor-type {self.pattern.pattern}"


@dataclass(frozen=True)
class Overrides:
    """The user's departures from a mix or a size target."""

    pure: bool = False
    leave_output: bool = False
    output_type: TensorType | None = None
    embedding_type: TensorType | None = None
    patterns: tuple[TypePattern, ...] = ()

    @property
    def names_a_type(self) -> bool:
        return bool(self.output_type or self.embedding_type or self.patterns)

    def pattern_for(self, name: str) -> TypePattern | None:
        """The first that is found in a name."""
        return next((rule for rule in self.patterns if rule.pattern.search(name)), None)


@dataclass(frozen=True)
class ImatrixChoice:
    """The importance matrices to merge, and parts of the names that are to use them, or not to."""

    paths: tuple[StrPath, ...] = ()
    include: tuple[str, ...] = ()
    exclude: tuple[str, ...] = ()

    def __post_init__(self) -> None:
        if self.include and self.exclude:
            cause = "it and --exclude-weights cannot be used together"
            raise OptionError.of("conflicting-options", "--include-weights", cause, "leave out one of them")


@dataclass(frozen=True)
class Recipe:
    """Each mix and each size target gives one output, as do `like` and `copy`. With none, the default type does."""

    mixes: tuple[Mix, ...] = ()
    size_targets: tuple[SizeTarget, ...] = ()
    like: StrPath | None = None
    """A GGUF whose types to take."""
    copy: bool = False
    overrides: Overrides = field(default_factory=Overrides)
    imatrix: ImatrixChoice = field(default_factory=ImatrixChoice)
    search: Search = "fast"
    allow_requantize: bool = False
    """Whether a file's quantized tensors may be rounded again. A checkpoint's are, wherever that saves bytes."""
    pruned_layers: frozenset[int] = frozenset()
    metadata: Mapping[str, Value] = field(default_factory=dict)
    """Keys to set, whatever the source or the mix would give."""
    rule_files: tuple[StrPath, ...] = ()
    """Where patterns were read from."""

    def __post_init__(self) -> None:
        if self.overrides.pure and (self.size_targets or self.like is not None) and not self.mixes:
            cause = f"{'a size target' if self.size_targets else '--like'} has no base type to give every tensor"
            raise OptionError.of("conflicting-options", "--pure", cause, "leave it out, or name a type")

    @property
    def names_an_output(self) -> bool:
        return bool(self.mixes or self.size_targets or self.like is not None or self.copy)

    @property
    def output_count(self) -> int:
        return len(self.mixes) + len(self.size_targets) + (self.like is not None) + self.copy or 1
