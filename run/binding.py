"""Relates a GGUF's tensors to the parameters of transformers' model, by running the family's rules backwards."""

import re
from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass
from itertools import accumulate
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from ..architectures.roles import is_quantizable
from ..convert.family import Family, text_config
from ..convert.mapping.joined import parted
from ..convert.mapping.rules import Either, Group, Pool, Rename, Rule
from ..formats import views
from ..formats.sources import Bytes
from ..formats.tensors import Tensor
from ..quant.types import TensorType


class Part(NamedTuple):
    """One matrix of a GGUF tensor, as it lies within a matrix of transformers."""

    name: str
    expert: int
    outputs: NDArray[np.intp]
    """For each of its rows, the output of transformers' matrix that the row computes."""


class Placement(NamedTuple):
    """What one matrix of a parameter is made of."""

    transposed: bool
    parts: tuple[Part, ...]
    inputs: NDArray[np.intp] | None
    """For each GGUF column, the input of transformers' matrix that it takes; None if they are in the same order."""


class Binding:
    """`aliases` gives a parameter for each name that the rules have in place of its own.

    `joined` gives the parameters that stand in for several, each with the names that the rules have for those.
    """

    def __init__(
        self,
        rules: Iterable[Rule],
        parameters: Collection[str],
        tensors: Mapping[str, Tensor],
        aliases: Mapping[str, str],
        joined: Mapping[str, Sequence[str]],
    ) -> None:
        self._aliases, self._joined = aliases, joined
        pool = Pool(dict.fromkeys((*parameters, *aliases), next(iter(tensors.values()))))
        self._rules = [_resolved(rule, pool) for rule in rules]
        self._matrices = [(name, t.shape) for name, t in tensors.items() if is_quantizable(name, t.shape)]
        # Rows are numbered through all the matrices, from 1.
        self._firsts = list(accumulate((tensors[name].row_count for name, _ in self._matrices), initial=1))
        blank = {name: _IndexTensor(TensorType.F32, t.shape, 0, 0, 0) for name, t in tensors.items()}
        numbered = list(zip(self._matrices, self._firsts, strict=False))
        self._rows = self.parameters(
            blank | {n: _IndexTensor(TensorType.F32, s, first, 1, 0) for (n, s), first in numbered}
        )
        self._columns = self.parameters(
            blank | {n: _IndexTensor(TensorType.F32, s, 0, 0, 1) for n, s in self._matrices}
        )

    def parameters(self, tensors: Mapping[str, Tensor]) -> dict[str, Tensor]:
        """The tensors under the names, and in the arrangement, that transformers has."""
        pool = Pool(parted(tensors))
        found = {self._aliases.get(name, name): t for rule in self._rules for name, t in rule.backward(pool)}
        return found | {name: views.concatenate([found[p] for p in parts]) for name, parts in self._joined.items()}

    def placements(self, parameter: str) -> list[Placement]:
        """One for each matrix of the parameter; none unless it is made of whole rows of quantizable tensors."""
        labels = self._rows.get(parameter)
        if labels is None or len(labels.shape) not in (2, 3):
            return []
        height = labels.shape[-2]
        placements = []
        for top in range(0, labels.row_count, height):
            rows, columns = (t.rows(top, top + height).view(np.int32) for t in (labels, self._columns[parameter]))
            if transposed := bool(columns[-1, 0] != columns[0, 0]):
                rows, columns = rows.T, columns.T
            numbers, inputs, straight = rows[:, 0], np.argsort(columns[0]), np.arange(rows.shape[1])
            is_matrix = np.array_equal(columns[0, inputs], straight) and (columns == columns[0]).all()
            is_matrix = is_matrix and (rows == numbers[:, None]).all()
            if not (is_matrix and numbers.min() >= 1 and numbers.max() < self._firsts[-1]):
                return []
            if not (parts := self._parts(numbers, len(inputs))):
                return []
            placements.append(Placement(transposed, parts, None if (inputs == straight).all() else inputs))
        return placements

    def _parts(self, numbers: NDArray[np.int32], width: int) -> tuple[Part, ...]:
        owners = np.searchsorted(self._firsts, numbers, side="right") - 1
        parts = []
        for owner in np.unique(owners):
            name, (*_, height, columns) = self._matrices[owner]
            outputs = np.flatnonzero(owners == owner)
            outputs = outputs[np.argsort(numbers[outputs])]
            expert = int(numbers[outputs[0]] - self._firsts[owner]) // height
            whole = self._firsts[owner] + expert * height + np.arange(height)
            if columns != width or not np.array_equal(numbers[outputs], whole):
                return ()
            parts.append(Part(name, expert, outputs))
        return tuple(parts)


def body_rules(family: Family[Any], config: Mapping[str, Any], *, keeps_class: bool = False) -> list[Rule]:
    """Those of an embedder's or a reranker's body, without a head."""
    headless = {"tie_word_embeddings": True} | ({} if keeps_class else {"architectures": None})
    rules = family.rules(family.config.read(text_config(config) | headless))
    # EmbeddingGemma 2 keeps a projection under the name of the output head.
    return [rule for rule in rules if getattr(rule, "source", None) != "lm_head.weight"]


def body_aliases(rules: Iterable[Rule], parameters: Collection[str]) -> dict[str, str]:
    """The parameters of a model with no head, by the names that the rules would give them in a checkpoint."""
    names = list(parameters)
    for rule in rules:
        if isinstance(rule, Rename):
            names = [re.sub(rule.pattern, rule.replacement, name) for name in names]
    return {f"model.{name}": name for name in parameters} | dict(zip(names, parameters, strict=True))


@dataclass(frozen=True)
class _IndexTensor(Tensor):
    """Stands in for a tensor, to show where the rules put its elements. Its bits are integers that count them."""

    first: int
    per_row: int
    per_column: int

    def rows(self, start: int, stop: int) -> Bytes:
        by_row = self.first + self.per_row * np.arange(start, stop, dtype=np.int32)
        return (by_row[:, None] + self.per_column * np.arange(self.columns, dtype=np.int32)).view(np.uint8)


def _resolved(rule: Rule, parameters: Pool) -> Rule:
    """Where checkpoints differ, the way that transformers itself has."""
    if isinstance(rule, Either):
        # Several may fit, as files differ too: some keep the experts' gate and up in one tensor.
        ways = [way for way in rule.ways if way.applies(parameters)] or rule.ways[:1]
        return Either(*(_resolved(way, parameters) for way in ways))
    if type(rule) is Group:
        inner = parameters.under(rule.source)
        return Group(rule.source, rule.target, [_resolved(each, inner) for each in rule.rules])
    return rule
