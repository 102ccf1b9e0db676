"""One module for each family. Every module's `FAMILIES` is found by itself, so there is no list to extend."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from functools import cache
from typing import Any, Literal, NamedTuple

from ...formats.checkpoint import Checkpoint
from ...quant.errors import UnsupportedError
from ...quant.lazy import modules_of
from ..family import Converter, Family, spellings, text_config
from ..mapping import wrappers
from ..projectors import all_projectors
from .rwkv.loading import LONE_SUFFIXES, container_of, holds_rwkv


class CatalogueEntry(NamedTuple):
    name: str
    classes: tuple[str, ...]
    """As in a config's `architectures`."""
    components: tuple[Literal["text", "vision", "audio", "draft"], ...]
    """What can be converted, of a checkpoint that has it."""


@cache
def all_families() -> tuple[Converter, ...]:
    return tuple(family for module in modules_of(__name__) for family in module.FAMILIES)


def families_named(stated: Sequence[Any]) -> list[Converter]:
    """Those that have one of these classes or model types. The modules that spell one are tried first."""

    def among(families: Iterable[Converter]) -> list[Converter]:
        return [family for family in families if any(name in family.architectures for name in stated)]

    likely = (family for module in modules_of(__name__, spellings(stated)) for family in module.FAMILIES)
    return among(likely) or among(all_families())


def catalogue() -> list[CatalogueEntry]:
    """Every family once, however many formats it has, in the order of the alphabet."""
    entries = {}
    for family in all_families():
        classes = classes_of(family) + wrappers.classes_around(family.architectures[0])
        projectors = [projector for projector in all_projectors() if set(classes) & set(projector.architectures)]
        modalities = dict.fromkeys(encoder.modality for projector in projectors for encoder in projector.encoders)
        own: Literal["text", "draft"] = "draft" if isinstance(family, Family) and family.is_draft else "text"
        entries[family.name] = CatalogueEntry(family.name, classes, (own, *modalities))
    return [entries[name] for name in sorted(entries, key=str.lower)]


def classes_of(family: Converter) -> tuple[str, ...]:
    """Its `architectures`, less the model types."""
    return tuple(name for name in family.architectures if not name.islower())


def family_names() -> str:
    return ", ".join(entry.name for entry in catalogue())


def find_family(
    checkpoint: Checkpoint, format: str | None, advise: Callable[[Checkpoint], str] = lambda _: ""
) -> Converter:
    """The converter for a checkpoint: to `format`, or else to the first format that the architecture has.

    If there is none, `advise` may say what to try.
    """
    stated = stated_classes(checkpoint)
    matching = families_of(stated, checkpoint.config if "rwkv" not in stated else {})
    if not matching:
        remedy = "; ".join(filter(None, (advise(checkpoint), f"known: {family_names()}")))
        cause = f"unknown architecture {stated[0]!r:.200}" if stated[0] else "its config names no architecture"
        raise UnsupportedError.of("unsupported-model", checkpoint.repository.name, cause, remedy)
    if len({family.name for family in matching}) > 1:  # one multimodal class, around several kinds of text model
        inner = text_config(checkpoint.config).get("model_type")
        matching.sort(key=lambda family: inner not in family.architectures)
    for family in matching:
        if format in (None, family.format):
            return family
    cause = f"{matching[0].name} has no {format} form"
    raise UnsupportedError.of("option-not-applicable", "--format", cause, f"use --format {matching[0].format}")


def families_of(stated: Sequence[Any], config: Mapping[str, Any]) -> list[Converter]:
    """Those that have one of these classes or model types. One that a flag in the config selects stands alone."""
    by_flag: dict[str | None, list[Converter]] = {}
    for family in families_named(stated):
        by_flag.setdefault(family.selected_by if isinstance(family, Family) else None, []).append(family)
    return by_flag.get(next((flag for flag in by_flag if flag and config.get(flag) is True), None), [])


def stated_classes(checkpoint: Checkpoint) -> list[Any]:
    """The classes that a checkpoint names, or else the type of its language model. Never empty."""
    if shown := _shown_by_weights(checkpoint):
        return shown
    classes = checkpoint.config.get("architectures")
    if isinstance(classes, list) and classes and not wrappers.named(classes[0]):
        return classes
    return [text_config(checkpoint.config).get("model_type")]


def _shown_by_weights(checkpoint: Checkpoint) -> list[str]:
    """RWKV is published as lone files, with no config.json or beside one that is some other model's."""
    if checkpoint.weights_file is None:
        present = checkpoint.repository.filenames()
        if "config.json" in present or not any(name.endswith(LONE_SUFFIXES) for name in present):
            return []
    if (format := container_of(checkpoint)) not in (None, "rwkv.cpp"):
        cause = f"this is a finished {format} file, where a checkpoint is needed"
        remedy = "give the checkpoint that it was made from"
        if format != "gguf":  # which is a source for every command
            remedy += ", or give this file to `ggufsmith quantize`"
        raise UnsupportedError.of("wrong-format", checkpoint.sources[0].name, cause, remedy)
    return ["rwkv"] if holds_rwkv(checkpoint) else []
