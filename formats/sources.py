"""Where bytes come from. A source is frozen data and holds nothing open, so any thread or machine can read it."""

import os
import re
import stat
from dataclasses import dataclass, field
from pathlib import Path
from typing import BinaryIO, Protocol, Self, TypeAlias

import numpy as np
from numpy.typing import NDArray

from ..quant.errors import FormatError

Bytes: TypeAlias = NDArray[np.uint8]


class ByteSource(Protocol):
    @property
    def name(self) -> str:
        """What messages call it."""

    @property
    def size(self) -> int: ...

    def read(self, offset: int, count: int) -> Bytes:
        """Exactly `count` bytes. The caller has checked that they lie within `size`."""


class Location(ByteSource, Protocol):
    """A source that stands among others, as a file does in its folder."""

    @property
    def filename(self) -> str: ...

    def sibling(self, filename: str) -> "Location":
        """Raises FileNotFoundError if there is none of this name."""


@dataclass(frozen=True)
class FileSource:
    path: Path
    size: int
    modified: int
    name: str = field(repr=False, compare=False)
    """The path as the user typed it."""

    @classmethod
    def open(cls, path: str | os.PathLike[str]) -> Self:
        status = Path(path).stat()
        if not stat.S_ISREG(status.st_mode):
            raise FormatError.of("wrong-format", path, "not a file", "give the path of a regular file")
        return cls(Path(path).parent.resolve() / Path(path).name, status.st_size, status.st_mtime_ns, os.fspath(path))

    def __getstate__(self) -> dict[str, object]:
        # Elsewhere, and in a later run, only the full path means the same file.
        return vars(self) | {"name": str(self.path)}

    @property
    def filename(self) -> str:
        return self.path.name

    def sibling(self, filename: str) -> Self:
        return self.open(Path(self.name).with_name(filename))

    def read(self, offset: int, count: int) -> Bytes:
        # Not a memory map: mapped pages would count as our memory, and a truncated file would kill the process.
        with self.path.open("rb") as file:
            file.seek(offset)
            if file.readinto((data := np.empty(count, np.uint8)).data) != count or not self.is_unchanged(file):
                raise FormatError.of(
                    "damaged-file", self.name, "the file changed while it was being read", "run the command again"
                )
        return data

    def is_unchanged(self, file: BinaryIO) -> bool:
        """Ask after reading."""
        return os.fstat(file.fileno()).st_mtime_ns == self.modified


@dataclass(frozen=True)
class MemorySource:
    data: bytes
    name: str = "memory"

    @property
    def size(self) -> int:
        return len(self.data)

    def read(self, offset: int, count: int) -> Bytes:
        return np.frombuffer(self.data, np.uint8, count, offset)


def is_local(source: ByteSource) -> bool:
    return isinstance(source, FileSource | MemorySource)


def redacted(url: str) -> str:
    """The URL without the password or signature that it may carry."""
    return re.sub(r"(?<=//)[^/]*@|\?.*", "", url)


def shown_name(name: str) -> str:
    """What a user typed, fit to be printed."""
    return redacted(name) if name.startswith(("http://", "https://")) else name


def head(source: ByteSource, count: int = 64) -> bytes:
    """The first bytes, by which a format is recognised."""
    return source.read(0, min(count, source.size)).tobytes()
