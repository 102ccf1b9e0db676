"""Opens a checkpoint, an adapter or a GGUF as models in the target's names, with no tensor read yet."""

from dataclasses import replace
from pathlib import Path
from typing import NamedTuple

from ..formats.checkpoint import Checkpoint
from ..formats.model import Model
from ..formats.sources import ByteSource, FileSource
from ..formats.weight_files import SUFFIXES
from ..quant.errors import OptionError, warn
from . import unknown_classes
from .components import convert_components
from .decoding.checkpoint import DecodedCheckpoint
from .families import find_family
from .family import Converter
from .inheritance import inherit
from .lora.adapter import Adapter, is_adapter
from .lora.into_file import TextAdapter, merged_file
from .lora.loading import adapter_file, onto_base, open_base
from .lora.merging import Merged
from .lora.settings import FILENAME as ADAPTER_CONFIG
from .mapping.header import Header
from .restoring import Restored
from .source import Component, Source
from .vocabulary.replace import with_vocabulary

_COMPANION_SUFFIXES = (".json", ".model", ".txt", ".jinja", ".md")


class Loaded(NamedTuple):
    components: dict[Component, Model]
    checkpoint: Checkpoint
    companions: list[FileSource]
    """The other files that the weights came with."""
    original: Model | None = None
    """The GGUF that is the source, if one is, before any adapter or tokenizer has changed it."""

    @property
    def model(self) -> Model:
        """The text model."""
        return self.components["text"]

    @property
    def size(self) -> int:
        """In bytes, of the weight files, which all components share."""
        return sum(source.size for source in next(iter(self.components.values())).sources)

    @property
    def inputs(self) -> list[ByteSource]:
        """All that no output may replace."""
        return [*(source for model in self.components.values() for source in model.sources), *self.companions]


def load_checkpoint(source: Source) -> Loaded:
    if source.is_model_file():
        return _load_file(source)
    checkpoint = DecodedCheckpoint.open(source.location, stream=source.stream)
    if is_adapter(checkpoint):
        return _load_adapter(Adapter(checkpoint.repository, checkpoint.weights_file), source)
    return _load_model(checkpoint, source)


def _load_file(source: Source) -> Loaded:
    """A GGUF of any architecture is its own model. Only an adapter, or a run, needs its family."""
    _refuse_checkpoint_options(source)
    base, tokenizer = Restored.of(source.read_file()), source.tokenizer
    if source.lora is not None:
        merged = Merged.of(base, adapter := TextAdapter.open(source.lora, stream=source.stream))
        model = merged_file(merged, base, tokenizer)
        return Loaded({"text": model}, merged, _companions(adapter.folder, tokenizer.path), base.model)
    size = Header(base.model).height("token_embd.weight")
    model = replace(base.model, metadata=with_vocabulary(base.model.metadata, tokenizer.path, tokenizer.pre, size))
    return Loaded({"text": model}, base, _companions(tokenizer.path), base.model)


def _refuse_checkpoint_options(source: Source) -> None:
    given = {
        "--format": source.format not in (None, "gguf"),
        "--as": source.family is not None,
        "--base": source.base is not None,
        "--mtp": source.mtp,
        "--mmproj": "projector" in source.components,
    }
    if option := next(filter(given.get, given), None):
        cause = f"it is for a checkpoint, and {source.location} is a GGUF"
        raise OptionError.of("option-not-applicable", option, cause, "leave it out, or give the checkpoint")


def _load_model(checkpoint: Checkpoint, source: Source) -> Loaded:
    folders = [checkpoint.folder]
    if source.base is not None:
        checkpoint, source, base_folder = inherit(checkpoint, source)
        folders.append(base_folder)
    checkpoint, family = _with_family(checkpoint, source)
    if source.lora is not None:
        checkpoint = Merged.of(checkpoint, adapter := Adapter.open(source.lora, stream=source.stream))
        folders.append(adapter.folder)
    elif (checkpoint.folder / ADAPTER_CONFIG).exists():
        remedy = "unless they already hold it, give it with --lora"
        warn("left-out", source.location, "the adapter beside the weights is left out", remedy)
    models = convert_components(checkpoint, family, source)
    components = {component: _architecture_first(model) for component, model in models.items()}
    return Loaded(components, checkpoint, _companions(*folders, source.tokenizer.path))


def _load_adapter(adapter: Adapter, source: Source) -> Loaded:
    _refuse_model_options(source)
    base, family = _with_family(open_base(adapter, source.base), source)
    merged = onto_base(base, family, adapter)
    model = _architecture_first(adapter_file(merged, family, source.tokenizer))
    # The base's weights may not have been read, and are no less its own.
    weights = [FileSource.open(path) for path in _files(base.folder, SUFFIXES)]
    return Loaded({"text": model}, merged, weights + _companions(adapter.folder, base.folder, source.tokenizer.path))


def _refuse_model_options(source: Source) -> None:
    if source.lora is not None:
        remedy = "to merge one, run `convert BASE --lora ADAPTER`"
        raise OptionError.of("option-not-applicable", source.location, "this is itself an adapter", remedy)
    for option, is_given in {"--mtp": source.mtp, "--mmproj": "projector" in source.components}.items():
        if is_given:
            remedy = f"use `convert BASE --lora ADAPTER {option}`"
            raise OptionError.of("option-not-applicable", option, "it is for whole models", remedy)


def _with_family(checkpoint: Checkpoint, source: Source) -> tuple[Checkpoint, Converter]:
    if source.family is not None:
        checkpoint = unknown_classes.as_family(checkpoint, source.family)
    return checkpoint, find_family(checkpoint, source.format, unknown_classes.advice)


def _architecture_first(model: Model) -> Model:
    first = {key: model.metadata[key] for key in model.metadata.keys() & {"general.architecture"}}
    return replace(model, metadata=first | dict(model.metadata))


def _companions(*places: Path | None) -> list[FileSource]:
    return [FileSource.open(path) for place in places if place for path in _files(place, _COMPANION_SUFFIXES)]


def _files(place: Path, suffixes: tuple[str, ...]) -> list[Path]:
    if not place.is_dir():
        return [place]
    return [path for path in place.iterdir() if path.suffix in suffixes and path.is_file()]
