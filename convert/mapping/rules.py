"""Rules that take tensors from a checkpoint and name them for the target. They are data, and also run backwards.

Every rule states the shape that the config implies, so a config that disagrees with its weights is caught by name.
"""

import re
from abc import ABC, abstractmethod
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from itertools import accumulate, dropwhile, pairwise
from typing import Any, TypeAlias

from numpy.typing import NDArray

from ...formats import views
from ...formats.sources import MemorySource
from ...formats.tensors import FLOATS, Foreign, Shape, Stored, Tensor, constant
from ...quant.errors import FormatError, UnsupportedError, warn
from ...quant.types import TensorType
from .steps import Step, apply_steps, undo_steps

Named: TypeAlias = Iterator[tuple[str, Tensor]]

FOR_KEY = "key:"
"""Begins the name of a tensor that a family's `tensor_metadata` makes a key of, and that the file does not hold."""


class Pool:
    """The tensors that no rule has taken yet, seen from under a prefix."""

    def __init__(self, left: dict[str, Tensor], prefix: str = "") -> None:
        self.left = left
        self.prefix = prefix

    def __contains__(self, name: str) -> bool:
        return self.prefix + name in self.left

    def under(self, prefix: str) -> "Pool":
        return Pool(self.left, self.prefix + prefix)

    def take(self, name: str, shape: Shape | None = None) -> Tensor:
        """A tensor of numbers."""
        tensor = self.take_raw(name, shape)
        if isinstance(tensor, Foreign) or not (tensor.type in (*FLOATS, TensorType.F64) or tensor.type.is_quantized):
            stored = tensor.dtype if isinstance(tensor, Foreign) else tensor.type
            cause = f"this weight is stored as {stored}, with no known way to decode it"
            raise UnsupportedError.of("unsupported-quantization", self.prefix + name, cause)
        return views.widen(tensor) if tensor.type is TensorType.F64 else tensor

    def take_raw(self, name: str, shape: Shape | None = None) -> Tensor:
        name = self.prefix + name
        if (tensor := self.left.pop(name, None)) is None:
            remedy = "the weights are incomplete or belong to another config"
            raise FormatError.of("missing-tensor", name, "this weight is missing", remedy)
        if shape is not None and _squeezed(tensor.shape) != _squeezed(shape):
            cause = f"this weight has the shape {tensor.shape}, but the config implies {shape}"
            raise FormatError.of("wrong-shape", name, cause)
        return tensor if shape is None else views.reshape(tensor, shape)

    def require_empty(self) -> None:
        if unknown := sorted(self.left):
            more = f" (and {len(unknown) - 1} more)" if len(unknown) > 1 else ""
            cause = f"this weight{more} has no place in this architecture, as its config describes it"
            raise UnsupportedError.of("unexpected-tensor", unknown[0], cause)


def _squeezed(shape: Shape) -> Shape:
    """ggml does not keep leading axes of length one."""
    return tuple(dropwhile(lambda length: length == 1, shape))


def _blank(shape: Shape) -> Tensor:
    """A tensor that is never read, to learn what shape some steps give."""
    return Stored(TensorType.F32, shape, MemorySource(b""), 0)


class Rule(ABC):
    @abstractmethod
    def forward(self, source: Pool) -> Named:
        """Takes checkpoint tensors, and gives the target's."""

    @abstractmethod
    def backward(self, target: Pool) -> Named:
        """Takes the target's tensors, and gives the checkpoint's."""

    def applies(self, source: Pool) -> bool:
        """Whether the checkpoint uses this rule's names, which is how `Either` chooses."""
        return True

    def applied(self, target: Pool) -> bool:
        """Whether the target has this rule's names, which is how `Either` chooses backwards."""
        return True


@dataclass(frozen=True)
class Weight(Rule):
    """One tensor, renamed and passed through `steps`. `shape` is the source's."""

    source: str
    target: str
    shape: Shape
    steps: Sequence[Step] = ()
    optional: bool = False

    def applies(self, source: Pool) -> bool:
        return self.source in source

    def applied(self, target: Pool) -> bool:
        return self.target in target

    def forward(self, source: Pool) -> Named:
        if self.source in source or not self.optional:
            yield self.target, apply_steps(self.steps, source.take(self.source, self.shape))

    def backward(self, target: Pool) -> Named:
        if self.target in target or not self.optional:
            tensor = target.take(self.target, apply_steps(self.steps, _blank(self.shape)).shape)
            yield self.source, views.reshape(undo_steps(self.steps, tensor), self.shape)


@dataclass(frozen=True)
class Split(Rule):
    """One fused tensor, passed through `steps`, then cut along `axis` into targets of the given lengths."""

    source: str
    targets: Mapping[str, int]
    shape: Shape
    axis: int = -2
    steps: Sequence[Step] = ()
    then: Mapping[str, Sequence[Step]] = field(default_factory=dict)
    """Further steps for some of the targets."""

    def applies(self, source: Pool) -> bool:
        return self.source in source

    def applied(self, target: Pool) -> bool:
        return all(name in target for name in self.targets)

    def forward(self, source: Pool) -> Named:
        return self.cut(source.take(self.source, self.shape))

    def backward(self, target: Pool) -> Named:
        parts = [
            undo_steps(self.then.get(name, ()), target.take(name, part.shape))
            for name, part in self.cut(_blank(self.shape))
        ]
        yield self.source, views.reshape(undo_steps(self.steps, views.concatenate(parts, self.axis)), self.shape)

    def cut(self, fused: Tensor) -> Named:
        fused = apply_steps(self.steps, fused)
        bounds = pairwise(accumulate(self.targets.values(), initial=0))
        for name, (start, stop) in zip(self.targets, bounds, strict=True):
            yield name, apply_steps(self.then.get(name, ()), views.narrow(fused, self.axis, start, stop))


@dataclass(frozen=True)
class Stack(Rule):
    """Experts stored one by one, with `{}` for the number in `source`. `shape` is the stack's."""

    source: str
    target: str
    shape: Shape

    def applies(self, source: Pool) -> bool:
        return self.source.format(0) in source

    def applied(self, target: Pool) -> bool:
        return self.target in target

    def forward(self, source: Pool) -> Named:
        experts = [source.take(self.source.format(number), self.shape[1:]) for number in range(self.shape[0])]
        yield self.target, views.stack(experts)

    def backward(self, target: Pool) -> Named:
        stacked = target.take(self.target, self.shape)
        for number in range(self.shape[0]):
            yield (
                self.source.format(number),
                views.reshape(views.narrow(stacked, 0, number, number + 1), self.shape[1:]),
            )


@dataclass(frozen=True)
class Computed(Rule):
    """A tensor that follows from the config alone."""

    target: str
    values: NDArray[Any]

    def forward(self, source: Pool) -> Named:
        yield self.target, constant(self.values)

    def backward(self, target: Pool) -> Named:
        if self.target in target:
            target.take(self.target, self.values.shape)
        yield from ()


@dataclass(frozen=True)
class Drop(Rule):
    """Tensors that the target has no use for. `pattern` is searched for in whole names."""

    pattern: str
    reason: str
    warns: bool = False
    """For weights that the user may miss."""
    remedy: str = ""
    only_with: str | None = None
    """A tensor without which nothing is dropped, where the pattern alone could match weights that are needed."""

    def forward(self, source: Pool) -> Named:
        if self.only_with and self.only_with not in source:
            return
        pattern = re.compile(self.pattern)
        found = {name: match[0] for name in source.left if (match := pattern.search(name))}
        for name in found:
            del source.left[name]
        if found and self.warns:
            parts = ", ".join(sorted({part.strip(".") for part in found.values()})[:8])
            warn("left-out", "", f"left out {len(found)} tensors of {parts}: {self.reason}", self.remedy)
        yield from ()

    def backward(self, target: Pool) -> Named:
        yield from ()


@dataclass(frozen=True)
class Alias(Rule):
    """Lets later rules find a tensor under a second name too, unless the checkpoint has one of that name."""

    source: str
    alias: str

    def forward(self, source: Pool) -> Named:
        if self.source in source:
            source.left.setdefault(source.prefix + self.alias, source.left[source.prefix + self.source])
        yield from ()

    def backward(self, target: Pool) -> Named:
        yield from ()


@dataclass(frozen=True)
class DropZeros(Rule):
    """Tensors that the target has no place for, and that change nothing while they are all zero."""

    pattern: str

    def forward(self, source: Pool) -> Named:
        for name in list(filter(re.compile(self.pattern).search, source.left)):
            if not source.left[name].numpy().any():
                del source.left[name]
        yield from ()

    def backward(self, target: Pool) -> Named:
        yield from ()


@dataclass(frozen=True)
class Rename(Rule):
    """Gives later rules the usual names, where a checkpoint has others. `pattern` is searched for in whole names."""

    pattern: str
    replacement: str

    def forward(self, source: Pool) -> Named:
        pattern = re.compile(self.pattern)
        for name in list(filter(pattern.search, source.left)):
            # On a clash the tensor keeps its name, and is then reported as left over.
            if (usual := pattern.sub(self.replacement, name, count=1)) not in source.left:
                source.left[usual] = source.left.pop(name)
        yield from ()

    def backward(self, target: Pool) -> Named:
        yield from ()


class Group(Rule):
    """Rules whose names share a prefix in the source, and one in the target."""

    def __init__(self, source: str, target: str, rules: Iterable[Rule]) -> None:
        self.source = source
        self.target = target
        self.rules = tuple(rules)

    def applies(self, source: Pool) -> bool:
        return self.rules[0].applies(source.under(self.source))

    def applied(self, target: Pool) -> bool:
        return self.rules[0].applied(target.under(self.target))

    def forward(self, source: Pool) -> Named:
        for rule in self.rules:
            yield from ((self.target + name, tensor) for name, tensor in rule.forward(source.under(self.source)))

    def backward(self, target: Pool) -> Named:
        for rule in self.rules:
            yield from ((self.source + name, tensor) for name, tensor in rule.backward(target.under(self.target)))


class Either(Rule):
    """Several ways in which checkpoints store the same weights. The first that fits is used."""

    def __init__(self, *ways: Rule) -> None:
        self.ways = ways

    def applies(self, source: Pool) -> bool:
        return any(way.applies(source) for way in self.ways)

    def applied(self, target: Pool) -> bool:
        return any(way.applied(target) for way in self.ways)

    def forward(self, source: Pool) -> Named:
        return next((way for way in self.ways if way.applies(source)), self.ways[0]).forward(source)

    def backward(self, target: Pool) -> Named:
        return next((way for way in self.ways if way.applied(target)), self.ways[0]).backward(target)


@dataclass(frozen=True)
class Maybe(Rule):
    """A part of a model that is there whole, or not at all."""

    rule: Rule

    def forward(self, source: Pool) -> Named:
        if self.rule.applies(source):
            yield from self.rule.forward(source)

    def backward(self, target: Pool) -> Named:
        if self.rule.applied(target):
            yield from self.rule.backward(target)


def apply_rules(rules: Iterable[Rule], tensors: Mapping[str, Tensor]) -> dict[str, Tensor]:
    """The target's tensors. Every tensor of the checkpoint must be taken, or dropped, by some rule."""
    pool = Pool(dict(tensors))
    mapped = {name: tensor for rule in rules for name, tensor in rule.forward(pool)}
    pool.require_empty()
    return mapped


def reverse_rules(rules: Iterable[Rule], tensors: Mapping[str, Tensor]) -> dict[str, Tensor]:
    """The checkpoint's tensors. Every tensor of the target must be taken by some rule."""
    pool = Pool(dict(tensors))
    mapped = {name: tensor for rule in rules for name, tensor in rule.backward(pool)}
    pool.require_empty()
    return mapped
