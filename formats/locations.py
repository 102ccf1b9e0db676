"""Turns what a user typed into a file or a folder, on this machine or elsewhere.

huggingface_hub takes a third of a second to import, so only a name that needs it brings it in.
"""

import errno
import os
import re
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Protocol, TypeAlias

from .hub_names import HubName
from .sources import ByteSource, FileSource, Location

StrPath: TypeAlias = str | os.PathLike[str]

_FILE_SUFFIXES = (".gguf", ".safetensors", ".bin", ".pt", ".pth", ".json")


class Repository(Protocol):
    """The files of a checkpoint."""

    @property
    def name(self) -> str: ...

    @property
    def title(self) -> str:
        """`owner/name` for a model from the Hub or its cache; otherwise the name of the folder."""

    @property
    def folder(self) -> Path:
        """Holds the config and the tokenizer, and perhaps not the weights."""

    def filenames(self) -> list[str]: ...

    def open(self, filenames: Sequence[str]) -> list[ByteSource]: ...


@dataclass(frozen=True)
class Folder:
    folder: Path

    @property
    def name(self) -> str:
        return str(self.folder)

    @property
    def title(self) -> str:
        folder = Path(os.path.normpath(self.folder.absolute()))
        return cached.repository if (cached := HubName.of_cached(folder)) and not cached.path else folder.name

    def filenames(self) -> list[str]:
        return [path.name for path in self.folder.iterdir() if path.exists()]

    def open(self, filenames: Sequence[str]) -> list[ByteSource]:
        return [FileSource.open(self.folder / filename) for filename in filenames]


def open_file(name: StrPath) -> Location:
    """A path, an http(s) URL, or `owner/name/file` on the Hub. A path that exists always wins."""
    if isinstance(name, str):
        if name.startswith(("http://", "https://")):
            from .remote import HttpSource

            # A link copied from the Hub's pages shows the file; `resolve` gives it.
            return HttpSource.open(re.sub(r"^(https://huggingface\.co/[^/]+/[^/]+)/blob/", r"\1/resolve/", name))
        if _may_be_on_hub(name) and (address := HubName.parse(name)) and address.path:
            from . import hub

            return hub.open_file(address)
    return FileSource.open(name)


def open_repository(name: StrPath, *, stream: bool = False) -> Repository:
    """A folder, or `owner/name[@revision][/subfolder]` on the Hub. A folder that exists always wins."""
    if Path(name).is_dir():
        return Folder(Path(name))
    if isinstance(name, str) and not name.endswith(_FILE_SUFFIXES):
        address = HubName.parse(name)
        if address and (not address.path or _may_be_on_hub(name)):
            from .hub import HubRepository

            return HubRepository.fetch(address, stream=stream)
    raise FileNotFoundError(errno.ENOENT, "no such file or folder, and not a Hub name (owner/model)", os.fspath(name))


def hub_folder(name: StrPath) -> HubName | None:
    """The repository or subfolder on the Hub that a name may mean, if it is no path here and not named like a file."""
    if isinstance(name, str) and _may_be_on_hub(name) and not name.partition("?")[0].endswith(_FILE_SUFFIXES):
        return HubName.parse(name)
    return None


def _may_be_on_hub(name: str) -> bool:
    """A mistyped file under a folder that exists is reported as missing, and not looked for on the Hub."""
    return not Path(name.partition("/")[0]).exists()
