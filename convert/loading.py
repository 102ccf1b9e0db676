"""Opens whatever `convert` was given as a model in the target's names, with no tensor read yet."""

from dataclasses import replace
from pathlib import Path
from typing import NamedTuple

from ..formats.checkpoint import Checkpoint
from ..formats.locations import StrPath
from ..formats.model import Model
from ..formats.sources import ByteSource, FileSource
from ..quant.errors import FormatError, OptionError, TransferError, warn
from .card import adapted_name, describe
from .decoding.checkpoint import DecodedCheckpoint
from .families import find_family
from .family import TokenizerChoice
from .lora import standalone
from .lora.adapter import Adapter, is_adapter
from .lora.merging import Merged
from .lora.settings import FILENAME as ADAPTER_CONFIG

_COMPANION_SUFFIXES = (".json", ".model", ".txt", ".jinja", ".md")
_TOKENIZER_FILES = ("tokenizer.json", "tokenizer.model", "vocab.json", "vocab.txt")


class Loaded(NamedTuple):
    model: Model
    checkpoint: Checkpoint
    companions: list[FileSource]
    """The other files that the weights came with."""

    @property
    def inputs(self) -> list[ByteSource]:
        """All that no output may replace."""
        return [*self.model.sources, *self.companions]


def load_checkpoint(
    source: StrPath,
    format: str | None,
    tokenizer: TokenizerChoice,
    *,
    lora: StrPath | None = None,
    base: StrPath | None = None,
    stream: bool = False,
) -> Loaded:
    checkpoint: Checkpoint = DecodedCheckpoint.open(source, stream=stream)
    if is_adapter(checkpoint):
        if lora is not None:
            raise OptionError(f"{source} is itself an adapter; to merge one, run `convert BASE --lora ADAPTER`")
        return _load_adapter(Adapter(checkpoint.repository, checkpoint.weights_file), base, format, tokenizer)
    if base is not None:
        raise OptionError(f"--base is for a source that is an adapter, and {source} is not one")
    if lora is not None:
        return _load_merged(Merged.of(checkpoint, Adapter.open(lora, stream=stream)), format, tokenizer)
    if (checkpoint.folder / ADAPTER_CONFIG).exists():
        warn(f"{source}: the adapter beside the weights is left out; unless they already hold it, give it with --lora")
    model = _convert(checkpoint, format, tokenizer)
    return Loaded(_described(checkpoint, model), checkpoint, _companions(checkpoint.folder, tokenizer.path))


def _load_merged(merged: Merged, format: str | None, tokenizer: TokenizerChoice) -> Loaded:
    adapter = merged.adapter
    if tokenizer.path is None and any((adapter.folder / name).exists() for name in _TOKENIZER_FILES):
        tokenizer = replace(tokenizer, path=adapter.folder)
    model = _convert(merged, format, tokenizer)
    merged.check_carried(model)
    model = _described(merged, model)
    model = replace(model, metadata=model.metadata | adapted_name(model.metadata, adapter.title))
    return Loaded(model, merged, _companions(merged.folder, adapter.folder, tokenizer.path))


def _load_adapter(adapter: Adapter, base: StrPath | None, format: str | None, tokenizer: TokenizerChoice) -> Loaded:
    merged = Merged.of(_open_base(adapter, base), adapter)
    standalone.refuse_unless_low_rank(merged)
    model, plain = (_convert(checkpoint, format, tokenizer) for checkpoint in (merged, merged.base))
    merged.check_carried(model)
    weights = [source for source in plain.sources if isinstance(source, FileSource)]
    others = _companions(adapter.folder, merged.folder, tokenizer.path)
    return Loaded(_described(adapter, standalone.adapter_model(adapter, model, plain)), merged, weights + others)


def _open_base(adapter: Adapter, base: StrPath | None) -> Checkpoint:
    """Only the names and shapes of its weights are needed, so they are not downloaded."""
    if base is not None:
        return DecodedCheckpoint.open(base, stream=True)
    if (named := adapter.settings.base) is None:
        raise FormatError(f"{adapter.repository.name}: its config names no base model; give one with --base")
    try:
        return DecodedCheckpoint.open(named, stream=True)
    except (OSError, ValueError, TransferError):
        raise FormatError(
            f"{adapter.repository.name}: its base model {named!r:.200} cannot be opened; give it with --base"
        ) from None


def _convert(checkpoint: Checkpoint, format: str | None, tokenizer: TokenizerChoice) -> Model:
    return find_family(checkpoint, format).convert(checkpoint, tokenizer)


def _described(checkpoint: Checkpoint, model: Model) -> Model:
    first = {key: model.metadata[key] for key in model.metadata.keys() & {"general.architecture"}}
    return replace(model, metadata=first | describe(checkpoint, model) | model.metadata)


def _companions(*places: Path | None) -> list[FileSource]:
    return [FileSource.open(path) for place in places if place for path in _small_files(place)]


def _small_files(place: Path) -> list[Path]:
    if not place.is_dir():
        return [place]
    return [path for path in place.iterdir() if path.suffix in _COMPANION_SUFFIXES and path.is_file()]
