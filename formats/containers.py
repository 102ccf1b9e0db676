"""The model file formats that can be both read and written: GGUF, rwkv.cpp's and whisper.cpp's."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass

from ..quant.errors import FormatError
from . import gguf, rwkv_cpp, whisper_cpp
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
    "rwkv.cpp": Container(rwkv_cpp.MAGIC, ".bin", rwkv_cpp.read, rwkv_cpp.layout),
    "whisper.cpp": Container(whisper_cpp.MAGIC, ".bin", whisper_cpp.read, whisper_cpp.layout),
}
FORMATS = tuple(CONTAINERS)


def format_of(start: bytes) -> str | None:
    """The format with this magic number. A file's suffix is never trusted."""
    return next((name for name, container in CONTAINERS.items() if start.startswith(container.magic)), None)


def read_model(source: Location) -> Model:
    refuse_placeholder(source.name, start := head(source))
    if format := format_of(start):
        return CONTAINERS[format].read(source)
    raise FormatError.of(
        "wrong-format",
        source.name,
        f"not a GGUF, rwkv.cpp or whisper.cpp file: it starts with {start[:4]!r}",
        "if it is a checkpoint, give it to `ggufsmith convert`",
    )
