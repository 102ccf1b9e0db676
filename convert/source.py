"""Where a model comes from. `convert`, `quantize`, `imatrix` and `eval` share it."""

import os
import re
from dataclasses import dataclass, field
from pathlib import Path
from typing import Literal, TypeAlias

from ..formats.containers import format_of, read_model
from ..formats.hub_names import HubName
from ..formats.locations import StrPath, open_file
from ..formats.model import Model
from ..formats.sources import head

Component: TypeAlias = Literal["text", "projector"]
"""A part of a checkpoint that the runtime loads from a file of its own."""

_URL = re.compile(r"https?://")
_HUB_FILE_URL = re.compile(r"https://huggingface\.co/[^/]+/[^/]+/(blob|resolve)/")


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

    def is_model_file(self) -> bool:
        """Whether this is a GGUF and no checkpoint. Nothing is fetched.

        A local file is known by its magic number. What is only named like a GGUF counts too, be it missing or an LFS
        pointer, so that `read_file` says what is wrong with it.
        """
        name = os.fspath(self.location)
        if (path := Path(name)).is_dir():
            return False
        if path.is_file() and (format := format_of(head(open_file(path)))):
            return format == "gguf"
        address = HubName.parse(name)
        if _URL.match(name) and (address is None or _HUB_FILE_URL.match(name)):
            return True  # no checkpoint is read from such an address
        return (address.path if address and address.path else name).lower().endswith(".gguf")

    def read_file(self) -> Model:
        """A source that is already a model file, and so has one component."""
        return read_model(open_file(self.location))
