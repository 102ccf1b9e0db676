"""A base model as its config alone describes it: the names and shapes of its weights, with no numbers behind them.

That is all that an adapter file takes from its base, however the base is quantized and wherever its weights are.
"""

from collections.abc import Mapping
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any, Self

from ...formats.checkpoint import Checkpoint
from ...formats.metadata import Metadata
from ...formats.model import Model
from ...formats.sources import ByteSource, MemorySource
from ...formats.tensors import Shape, Stored, Tensor
from ...quant.types import TensorType
from ..decoding.checkpoint import is_transposed
from ..family import Family, text_config
from ..mapping.rules import Pool, Rule, apply_rules
from .adapter import Adapter, BaseNames
from .experts import STACKED


@dataclass(frozen=True)
class Outline(Checkpoint):
    base: Checkpoint = field(kw_only=True)
    family: Family[Any] = field(kw_only=True)
    adapter: Adapter = field(kw_only=True)

    @classmethod
    def of(cls, base: Checkpoint, family: Family[Any], adapter: Adapter) -> Self:
        return cls(base.repository, base=base, family=family, adapter=adapter)

    @cached_property
    def config(self) -> dict[str, Any]:
        return self.base.config

    @cached_property
    def sources(self) -> tuple[ByteSource, ...]:
        return ()

    @cached_property
    def tensors(self) -> dict[str, Tensor]:
        """What the family's rules ask for, and the adapted weights that they rename or leave out."""
        adapted: dict[str, Tensor] = {}
        for pair in self.adapter.pairs:
            name, shape = f"{pair.module}.weight", (pair.b.shape[0], pair.a.shape[1])
            if pair.module.endswith(".experts"):
                adapted |= {f"{pair.module}.{parameter}": _blank(()) for parameter in STACKED}
            elif not pair.module.endswith("lm_head"):  # only the config can say that there is one
                adapted[name] = _blank(shape[::-1] if pair.is_embedding or is_transposed(self.config, name) else shape)
        matrices = {name: tensor for name, tensor in adapted.items() if tensor.shape}
        pool = _Inventory(dict(matrices), "", BaseNames(adapted), {})
        for rule in self._rules:
            list(rule.forward(pool))
        names = BaseNames(pool.asked)
        return pool.asked | {name: tensor for name, tensor in matrices.items() if not names.find(name)}

    def convert(self, tensors: Mapping[str, Tensor]) -> Model:
        """The family's mapping alone, which needs no tokenizer."""
        metadata: Metadata = {"general.architecture": self.family.target_of(self._config)}
        return Model(self.family.format, metadata, apply_rules(self._rules, tensors), self.sources)

    @cached_property
    def _config(self) -> Any:
        return self.family.read_config(text_config(self.config))

    @cached_property
    def _rules(self) -> list[Rule]:
        return list(self.family.rules(self._config))


class _Inventory(Pool):
    """Makes up each weight that a rule needs. Where a rule has a choice, it finds those that the adapter has."""

    def __init__(self, left: dict[str, Tensor], prefix: str, adapted: BaseNames, asked: dict[str, Tensor]) -> None:
        super().__init__(left, prefix)
        self.adapted = adapted
        self.asked = asked

    def __contains__(self, name: str) -> bool:
        return super().__contains__(name) or self.adapted.find(self.prefix + name) is not None

    def under(self, prefix: str) -> "_Inventory":
        return _Inventory(self.left, self.prefix + prefix, self.adapted, self.asked)

    def take_raw(self, name: str, shape: Shape | None = None) -> Tensor:
        name = self.prefix + name
        own = self.left.pop(name, None)
        blank = own if own and shape is None else _blank(shape or ())
        # A rule may have renamed the weight, and will do so again.
        if own is None or self.adapted.find(name):
            self.asked[name] = blank
        return blank


def _blank(shape: Shape) -> Tensor:
    return Stored(TensorType.F32, shape, MemorySource(b""), 0)
