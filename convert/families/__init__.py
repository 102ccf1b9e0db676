"""One module for each family. Every module's `FAMILIES` is found by itself, so there is no list to extend."""

import importlib
import pkgutil
from functools import cache

from ...formats.checkpoint import Checkpoint
from ...quant.errors import UnsupportedError
from ..family import Converter, text_config


@cache
def all_families() -> tuple[Converter, ...]:
    modules = (importlib.import_module(f".{module.name}", __name__) for module in pkgutil.iter_modules(__path__))
    return tuple(family for module in modules for family in module.FAMILIES)


def find_family(checkpoint: Checkpoint, format: str | None) -> Converter:
    """The converter for a checkpoint: to `format`, or else to the first format that the architecture has."""
    classes = checkpoint.config.get("architectures")
    stated = classes if isinstance(classes, list) and classes else [text_config(checkpoint.config).get("model_type")]
    matching = [family for family in all_families() if any(name in family.architectures for name in stated)]
    if not matching:
        known = ", ".join(sorted({family.name for family in all_families()}, key=str.lower))
        raise UnsupportedError(f"{checkpoint.repository.name}: unknown architecture {stated[0]!r}; known: {known}")
    for family in matching:
        if format in (None, family.format):
            return family
    raise UnsupportedError(f"{matching[0].name} has no {format} form; use --format {matching[0].format}")
