"""Opens whatever `convert` was given as a model in the target's names, with no tensor read yet."""

from dataclasses import replace
from pathlib import Path
from typing import NamedTuple

from ..formats.checkpoint import Checkpoint
from ..formats.locations import StrPath
from ..formats.model import Model
from ..formats.sources import ByteSource, FileSource
from ..formats.weight_files import SUFFIXES
from ..quant.errors import OptionError, warn
from .card import describe
from .decoding.checkpoint import DecodedCheckpoint
from .families import find_family
from .family import with_mtp
from .lora.adapter import Adapter, is_adapter
from .lora.loading import adapter_file, merged_model, onto_base, open_base
from .lora.merging import Merged
from .lora.settings import FILENAME as ADAPTER_CONFIG
from .source import Component, Source, TokenizerChoice

_COMPANION_SUFFIXES = (".json", ".model", ".txt", ".jinja", ".md")


class Loaded(NamedTuple):
    components: dict[Component, Model]
    checkpoint: Checkpoint
    companions: list[FileSource]
    """The other files that the weights came with."""

    @property
    def model(self) -> Model:
        """The text model."""
        return self.components["text"]

    @property
    def size(self) -> int:
        """In bytes, of the weight files."""
        return sum(source.size for source in next(iter(self.components.values())).sources)

    @property
    def inputs(self) -> list[ByteSource]:
        """All that no output may replace."""
        return [*(source for model in self.components.values() for source in model.sources), *self.companions]


def load_checkpoint(asked: Source) -> Loaded:
    source, format, tokenizer, lora, base = asked.location, asked.format, asked.tokenizer, asked.lora, asked.base
    mtp, stream = asked.mtp, asked.stream
    checkpoint: Checkpoint = DecodedCheckpoint.open(source, stream=stream)
    if is_adapter(checkpoint):
        if lora is not None:
            raise OptionError(f"{source} is itself an adapter; to merge one, run `convert BASE --lora ADAPTER`")
        if mtp:
            raise OptionError("--mtp is for whole models; use `convert BASE --lora ADAPTER --mtp`")
        return _load_adapter(Adapter(checkpoint.repository, checkpoint.weights_file), base, format, tokenizer)
    if base is not None:
        raise OptionError(f"--base is for a source that is an adapter, and {source} is not one")
    family = find_family(checkpoint, format)
    family = with_mtp(family) if mtp else family
    if lora is not None:
        merged = Merged.of(checkpoint, Adapter.open(lora, stream=stream))
        model = merged_model(merged, family, tokenizer)
        return Loaded(
            {"text": _in_order(model)}, merged, _companions(merged.folder, merged.adapter.folder, tokenizer.path)
        )
    if (checkpoint.folder / ADAPTER_CONFIG).exists():
        warn(f"{source}: the adapter beside the weights is left out; unless they already hold it, give it with --lora")
    model = family.convert(checkpoint, tokenizer)
    model = replace(model, metadata=describe(checkpoint, model) | model.metadata)
    return Loaded({"text": _in_order(model)}, checkpoint, _companions(checkpoint.folder, tokenizer.path))


def _load_adapter(adapter: Adapter, base: StrPath | None, format: str | None, tokenizer: TokenizerChoice) -> Loaded:
    checkpoint = open_base(adapter, base)
    family = find_family(checkpoint, format)
    merged = onto_base(checkpoint, family, adapter)
    model = adapter_file(merged, family, tokenizer)
    # The base's weights may not have been read, and are no less its own.
    weights = [
        FileSource.open(path) for path in checkpoint.folder.iterdir() if path.suffix in SUFFIXES and path.is_file()
    ]
    return Loaded(
        {"text": _in_order(model)}, merged, weights + _companions(adapter.folder, checkpoint.folder, tokenizer.path)
    )


def _in_order(model: Model) -> Model:
    first = {key: model.metadata[key] for key in model.metadata.keys() & {"general.architecture"}}
    return replace(model, metadata=first | dict(model.metadata))


def _companions(*places: Path | None) -> list[FileSource]:
    return [FileSource.open(path) for place in places if place for path in _small_files(place)]


def _small_files(place: Path) -> list[Path]:
    if not place.is_dir():
        return [place]
    return [path for path in place.iterdir() if path.suffix in _COMPANION_SUFFIXES and path.is_file()]
