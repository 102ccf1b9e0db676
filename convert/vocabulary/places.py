"""Where each part of a tokenizer is. They lie in one folder, unless a fine-tune takes some from its base model."""

from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple, Self

from ...formats.text import first_with
from ...quant.errors import FormatError, ignoring_warnings
from ..generation import FILENAME as GENERATION_CONFIG
from .settings import SETTINGS_FILES, read_settings
from .templates import template_keys

# tokenizer.json comes first: it is the one that transformers reads, and the only one that states every step.
MAIN_FILES = (
    "tokenizer.json",
    "tokenizer.model",
    "sentencepiece.bpe.model",
    "spiece.model",
    "tekken.json",
    "tiktoken.model",
    "vocab.json",
    "vocab.txt",
)


class Places(NamedTuple):
    main: Path
    """The file with the vocabulary."""
    settings: Path
    """The folder of tokenizer_config.json."""
    templates: Path
    generation: Path
    """generation_config.json, which need not exist."""

    @classmethod
    def find(cls, given: Path, fallbacks: Sequence[Path] = ()) -> Self:
        """`given` is a folder or a main file. A part that is not there is in the first of `fallbacks` that has it."""
        if not (given.is_file() or given.is_dir()):
            remedy = "give a tokenizer's file or its folder with --tokenizer"
            raise FormatError.of("not-found", given, "no such file or folder", remedy)
        folders = [given.parent if given.is_file() else given, *fallbacks]
        return cls(
            given if given.is_file() else _main_file(first_with(MAIN_FILES, folders)),
            first_with(SETTINGS_FILES, folders),
            next(filter(_has_templates, folders), folders[0]) if fallbacks else folders[0],
            first_with([GENERATION_CONFIG], folders) / GENERATION_CONFIG,
        )


def _main_file(folder: Path) -> Path:
    for name in MAIN_FILES:
        if (folder / name).is_file():
            return folder / name
    cause = f"no tokenizer here (none of {', '.join(MAIN_FILES)})"
    remedy = "give one with --tokenizer, or take that of the model that was tuned with `convert --base MODEL`"
    raise FormatError.of("bad-tokenizer", folder, cause, remedy)


def _has_templates(folder: Path) -> bool:
    with ignoring_warnings():
        return bool(template_keys(read_settings(folder, {})))
