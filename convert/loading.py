"""Opens whatever `convert` was given as a model in the target's names, with no tensor read yet."""

from dataclasses import replace
from pathlib import Path

from ..formats.checkpoint import Checkpoint
from ..formats.locations import StrPath
from ..formats.model import Model
from ..formats.sources import FileSource
from .card import describe
from .families import find_family
from .family import TokenizerChoice

_COMPANION_SUFFIXES = (".json", ".model", ".txt", ".jinja", ".md")


def load_checkpoint(
    source: StrPath,
    format: str | None,
    tokenizer: TokenizerChoice,
    *,
    lora: StrPath | None = None,
    base: StrPath | None = None,
    stream: bool = False,
) -> tuple[Model, list[FileSource]]:
    """The model, and the small files that it came with, which no output may replace."""
    checkpoint = Checkpoint.open(source, stream=stream)
    model = find_family(checkpoint, format).convert(checkpoint, tokenizer)
    first = {key: model.metadata[key] for key in model.metadata.keys() & {"general.architecture"}}
    model = replace(model, metadata=first | describe(checkpoint, model) | model.metadata)
    return model, [
        FileSource.open(path) for place in (checkpoint.folder, tokenizer.path) for path in _companions(place)
    ]


def _companions(place: Path | None) -> list[Path]:
    if place is None or not place.is_dir():
        return [place] if place else []
    return [path for path in place.iterdir() if path.suffix in _COMPANION_SUFFIXES and path.is_file()]
