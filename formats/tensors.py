"""Lazy tensors: frozen descriptions of numbers, which can produce any range of their rows.

Shapes are in NumPy's order. A row runs along the last axis, and rows are numbered through all the other axes.
"""

import math
from abc import ABC, abstractmethod
from dataclasses import dataclass
from typing import Any, TypeAlias

import numpy as np
from numpy.typing import NDArray

from ..quant import codec
from ..quant.errors import UnsupportedError
from ..quant.types import TensorType
from .located import Indices, Located
from .sources import Bytes, ByteSource, FileSource, MemorySource

Shape: TypeAlias = tuple[int, ...]
Floats: TypeAlias = NDArray[np.float32]

FLOATS = frozenset({TensorType.F32, TensorType.F16, TensorType.BF16})
_PLAIN_DTYPES = {
    TensorType.I8: "i1",
    TensorType.I16: "<i2",
    TensorType.I32: "<i4",
    TensorType.I64: "<i8",
    TensorType.F64: "<f8",
}


@dataclass(frozen=True)
class Tensor(ABC):
    type: TensorType
    shape: Shape

    @abstractmethod
    def rows(self, start: int, stop: int) -> Bytes:
        """Rows as stored in `type`: a C-contiguous (stop - start, row_bytes) array, not to be written to."""

    def locate(self, rows: Indices) -> Located | None:
        """None unless these rows, in whatever order, lie whole in one local file."""
        return None

    @property
    def batch(self) -> int:
        """How many values to ask for at once, where small requests would repeat work."""
        return 0

    @property
    def size(self) -> int:
        return math.prod(self.shape)

    @property
    def columns(self) -> int:
        return self.shape[-1] if self.shape else 1

    @property
    def row_count(self) -> int:
        return math.prod(self.shape[:-1])

    @property
    def row_bytes(self) -> int:
        return self.type.nbytes(self.columns)

    @property
    def nbytes(self) -> int:
        return self.type.nbytes(self.size)

    def values(self, start: int, stop: int) -> Floats:
        """Rows as float32."""
        if self.type in _PLAIN_DTYPES:
            return self.rows(start, stop).view(_PLAIN_DTYPES[self.type]).astype(np.float32)
        return codec.decode(self.rows(start, stop), self.type)

    def numpy(self) -> NDArray[Any]:
        """The whole tensor: integers and float64 as they are, anything else decoded to float32."""
        if self.type in _PLAIN_DTYPES:
            return self.rows(0, self.row_count).view(_PLAIN_DTYPES[self.type]).reshape(self.shape)
        if not self.size:
            return np.empty(self.shape, np.float32)
        return self.values(0, self.row_count).reshape(self.shape)


@dataclass(frozen=True)
class Stored(Tensor):
    """Rows that lie one after another in a source."""

    source: ByteSource
    offset: int

    def rows(self, start: int, stop: int) -> Bytes:
        width = self.row_bytes
        return self.source.read(self.offset + start * width, (stop - start) * width).reshape(stop - start, width)

    def locate(self, rows: Indices) -> Located | None:
        if not isinstance(self.source, FileSource):
            return None
        return Located(self.source, self.offset + rows * self.row_bytes, self.type)


@dataclass(frozen=True)
class Foreign(Stored):
    """A tensor in a dtype that ggml lacks, such as U8 or F8_E5M2. `type` is only the integer type of that width."""

    dtype: str

    def values(self, start: int, stop: int) -> Floats:
        raise UnsupportedError.of(
            "unsupported-quantization",
            self.source.name,
            f"{self.dtype} elements cannot be read as plain numbers",
            "save the model in BF16, F16 or F32",
        )

    def numpy(self) -> NDArray[Any]:
        return self.values(0, self.row_count)


def constant(array: NDArray[Any]) -> Stored:
    """A small F32 tensor that was computed rather than read."""
    return Stored(TensorType.F32, array.shape, MemorySource(array.astype("<f4").tobytes()), 0)
