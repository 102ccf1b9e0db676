"""What every reader returns, and what every writer is asked for."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import NamedTuple

from ..quant.types import TensorType
from .metadata import Metadata
from .sources import ByteSource
from .tensors import Shape, Tensor


@dataclass(frozen=True)
class Model:
    """Metadata and lazy tensors, under the names that one container format uses."""

    format: str
    metadata: Metadata
    tensors: Mapping[str, Tensor]
    sources: tuple[ByteSource, ...] = ()
    """The files it is read from: for a split model, its shards in order."""

    @property
    def architecture(self) -> str:
        return str(self.metadata.get("general.architecture", ""))


class Entry(NamedTuple):
    """A tensor that a file is to hold."""

    name: str
    type: TensorType
    shape: Shape
    nbytes: int


@dataclass(frozen=True)
class Layout:
    """A whole file but for its tensors' data. Whatever is neither a header nor a tensor is zero."""

    size: int
    headers: Mapping[int, bytes]
    """By offset. Some formats put a header before each tensor."""
    offsets: Mapping[str, int]
