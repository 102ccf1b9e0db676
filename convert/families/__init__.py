"""One module for each family. Every module's `FAMILIES` is found by itself, so there is no list to extend."""

import importlib
import pkgutil
from functools import cache
from typing import Any

from ...formats.checkpoint import Checkpoint
from ...quant.errors import UnsupportedError
from ..family import Converter, text_config
from .rwkv.loading import LONE_SUFFIXES, container_of, holds_rwkv


@cache
def all_families() -> tuple[Converter, ...]:
    modules = (importlib.import_module(f".{module.name}", __name__) for module in pkgutil.iter_modules(__path__))
    return tuple(family for module in modules for family in module.FAMILIES)


def find_family(checkpoint: Checkpoint, format: str | None) -> Converter:
    """The converter for a checkpoint: to `format`, or else to the first format that the architecture has."""
    stated = _shown_by_weights(checkpoint) or _stated_in_config(checkpoint)
    matching = [family for family in all_families() if any(name in family.architectures for name in stated)]
    if not matching:
        known = ", ".join(sorted({family.name for family in all_families()}, key=str.lower))
        raise UnsupportedError(f"{checkpoint.repository.name}: unknown architecture {stated[0]!r}; known: {known}")
    for family in matching:
        if format in (None, family.format):
            return family
    raise UnsupportedError(f"{matching[0].name} has no {format} form; use --format {matching[0].format}")


def _stated_in_config(checkpoint: Checkpoint) -> list[Any]:
    classes = checkpoint.config.get("architectures")
    return classes if isinstance(classes, list) and classes else [text_config(checkpoint.config).get("model_type")]


def _shown_by_weights(checkpoint: Checkpoint) -> list[str]:
    """RWKV is published as lone files, with no config.json or beside one that is some other model's."""
    if checkpoint.weights_file is None:
        present = checkpoint.repository.filenames()
        if "config.json" in present or not any(name.endswith(LONE_SUFFIXES) for name in present):
            return []
    if (format := container_of(checkpoint)) not in (None, "rwkv.cpp"):
        raise UnsupportedError(
            f"{checkpoint.sources[0].name}: this is already a {format} file; change its type with `ggufsmith quantize`"
        )
    return ["rwkv"] if holds_rwkv(checkpoint) else []
