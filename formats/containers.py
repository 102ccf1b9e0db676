"""The model containers that can be both read and written."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass

from ..quant.errors import FormatError
from . import gguf
from .metadata import Value
from .model import Entry, Layout, Model
from .sources import Location, head
from .text import refuse_placeholder


@dataclass(frozen=True)
class Container:
    magic: bytes
    suffix: str
    read: Callable[[Location], Model]
    layout: Callable[[Mapping[str, Value], Sequence[Entry]], Layout]


CONTAINERS = {
    "gguf": Container(gguf.MAGIC, ".gguf", gguf.read, gguf.layout),
}


def read_model(source: Location) -> Model:
    """Reads a model file, whose format is told by its first bytes and never by its name."""
    refuse_placeholder(source.name, start := head(source))
    for container in CONTAINERS.values():
        if start.startswith(container.magic):
            return container.read(source)
    raise FormatError(
        f"{source.name}: not a {' or '.join(CONTAINERS)} file: it starts with {start[:4]!r}; "
        "if it is a checkpoint, give it to `ggufsmith convert`"
    )
