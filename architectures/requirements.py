"""The notation in which a record lists the keys and tensors that llama.cpp loads.

    keys("logit_scale") | model("output?") | attention("attn_q+") | moe("ffn_up_shexp", when="expert_shared_count")

| Written  | Stands for                            |
| -------- | ------------------------------------- |
| `name`   | `name.weight`; among `keys`, the key  |
| `name+`  | `name.weight` and `name.bias`         |
| `name'`  | `name.bias`                           |
| `name!`  | `name`, with no suffix                |
| `...?`   | Any of these, if it may be left out   |
"""

from enum import Enum, auto
from typing import NamedTuple, TypeAlias

_SUFFIXES = {"+": (".weight", ".bias"), "'": (".bias",), "!": ("",)}


class Scope(int, Enum):
    """Where something is loaded. Calling a scope lists what is loaded there."""

    KEYS = auto()
    """Under the architecture's prefix."""
    MODEL = auto()
    """Outside the blocks, with N for any number in the name."""
    BLOCKS = auto()
    """In every block."""
    AFTER_FIRST = auto()
    """In every block but the first."""
    ATTENTION = auto()
    """In every block with attention."""
    OWN_CACHE = auto()
    """In every block with attention and a KV cache of its own."""
    RECURRENT = auto()
    """In every recurrent block."""
    DENSE = auto()
    """In every block without experts."""
    MOE = auto()
    """In every block with experts."""
    MTP = auto()
    """In every multi-token prediction (MTP) layer, beside what other blocks have."""

    def __call__(self, names: str, *, when: str = "", unless: str = "") -> "Requirements":
        """`when` and `unless` name a key, which holds in a block where it is not 0."""
        return frozenset(
            Requirement(self, name, not word.endswith("?"), when, unless)
            for word in names.split()
            for name in self._spelled_out(word.removesuffix("?"))
        )

    def together(self, names: str) -> "Requirements":
        """Tensors of which there are all, or none."""
        group = frozenset(each.name for each in self(names))
        return frozenset(Requirement(self, name, False, companions=group) for name in group)

    def _spelled_out(self, word: str) -> list[str]:
        suffixes = ("",) if self is Scope.KEYS else _SUFFIXES.get(word[-1], (".weight",))
        return [word.rstrip("+'!") + suffix for suffix in suffixes]


class Requirement(NamedTuple):
    scope: Scope
    name: str
    mandatory: bool
    when: str = ""
    unless: str = ""
    companions: frozenset[str] = frozenset()
    """If one of these is present, it is mandatory after all."""


Requirements: TypeAlias = frozenset[Requirement]
keys, model, blocks, after_first, attention, own_cache, recurrent, dense, moe, mtp = Scope
