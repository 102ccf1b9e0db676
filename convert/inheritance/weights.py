"""The weights that a fine-tune may have lost, and how they are read out of its base without the others."""

import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any, NamedTuple

from ...formats.weight_files import Contents
from ...formats.wrappers import unwrapped
from ..decoding.checkpoint import DecodedCheckpoint
from ..family import Family
from ..mapping import decoder, mtp
from ..mapping.rules import Group, Maybe
from ..projectors import find_projector
from .fit import TextModel

# An MTP layer's copies of the embeddings and the head. Without them llama.cpp uses the model's own.
_TABLES = r"embed_tokens\.|shared_head\.head\."


class Part(NamedTuple):
    """It is taken whole, and only if the fine-tune has none of it."""

    title: str
    pattern: re.Pattern[str]
    """Of its tensors' names, in any layout."""


def tower_parts(config: Mapping[str, Any]) -> list[Part]:
    """One for each module, since a trainer may keep the projection that it tuned and drop the frozen tower."""
    encoders = projector.encoders_of(config) if (projector := find_projector(config)) else []
    modules = dict.fromkeys(module for encoder in encoders for module in encoder.modules)
    return [Part(f"the weights of {module}", re.compile(rf"{decoder.ROOT}{module}\b")) for module in modules]


def mtp_parts(own: TextModel, base: TextModel, *, is_requested: bool) -> list[Part]:
    """The MTP layer, if the family would write one. Its rule gives the block after the last."""
    if not isinstance(family := base.family, Family):
        return []
    block = f"blk.{base.size('number of layers')}."
    others = "" if own.vocabulary_size == base.vocabulary_size else f"(?!{_TABLES})"
    rules = family.rules(base.config)
    rules = mtp.requested(rules) if is_requested else rules
    optional = [rule.rule for rule in rules if type(rule) is Maybe]
    stems = [
        each.source.removeprefix("model.") for each in optional if isinstance(each, Group) and each.target == block
    ]
    return [Part("the MTP layer", re.compile(rf"((language_)?model\.)*{re.escape(stem)}{others}")) for stem in stems]


@dataclass(frozen=True)
class Excerpt(DecodedCheckpoint):
    """Opens only the shards that hold some of these parts, where an index tells which."""

    parts: Sequence[Part] = field(kw_only=True)

    def holds(self, name: str) -> bool:
        return any(part.pattern.match(unwrapped(name)) for part in self.parts)

    @cached_property
    def _contents(self) -> Contents:
        listed = {filename: (names, list(filter(self.holds, names))) for filename, names in super()._contents.items()}
        return {filename: wanted for filename, (names, wanted) in listed.items() if wanted or not names}
