"""Where a model comes from. `convert`, `quantize`, `imatrix` and `eval` share it."""

from dataclasses import dataclass, field
from pathlib import Path
from typing import Literal, TypeAlias

from ..formats.containers import read_model
from ..formats.locations import StrPath, open_file
from ..formats.model import Model

Component: TypeAlias = Literal["text", "projector"]
"""A part of a checkpoint that the runtime loads from a file of its own."""


@dataclass(frozen=True)
class TokenizerChoice:
    """The user's say in the vocabulary."""

    path: Path | None = None
    pre: str | None = None


@dataclass(frozen=True)
class Source:
    location: StrPath
    """A folder, a file, a URL, or a name on the Hub with any revision and subfolder."""
    format: str | None = None
    """The container to convert it to, where a family has several."""
    tokenizer: TokenizerChoice = field(default_factory=TokenizerChoice)
    lora: StrPath | None = None
    """An adapter to merge."""
    base: StrPath | None = None
    """For a source that is an adapter, the model that it was trained on."""
    components: tuple[Component, ...] = ("text",)
    mtp: bool = False
    """Whether to take also those multi-token prediction layers that older llama.cpp builds refuse."""
    stream: bool = False
    """Whether to read a Hub model by range requests."""
    family: str | None = None
    """The family to take it for, whatever class its config states: by name, or by one of the family's classes."""

    def read_file(self) -> Model:
        """A source that is already a model file, and so has one component."""
        return read_model(open_file(self.location))
