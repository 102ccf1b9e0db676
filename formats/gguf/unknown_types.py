"""Tensors whose type id is not in our table. The rest of their header can still be shown."""

from dataclasses import dataclass

from ...quant.errors import FormatError, UnsupportedError
from ...quant.types import TensorType
from ..located import Indices
from ..sources import Bytes
from ..tensors import Stored, Tensor


class UnknownTypeError(UnsupportedError, FormatError):
    """The file may well be sound."""


@dataclass(frozen=True)
class Opaque(Stored):
    """A tensor of an unknown type, which cannot be read. `type` is only a placeholder."""

    name: str
    type_id: int
    extent: int = 0
    """The bytes up to the next tensor, which is all that can be told of its size."""

    @property
    def nbytes(self) -> int:
        return self.extent

    def rows(self, start: int, stop: int) -> Bytes:
        raise self.error()

    def locate(self, rows: Indices) -> None:
        return None

    def error(self) -> UnknownTypeError:
        # ggml never uses an id again, so a gap in the table is a type that it has dropped.
        if self.type_id < max(type.id for type in TensorType):
            why, remedy = "which ggml has retired", "quantize the model again from its 16-bit file"
        else:
            why = "which is newer than this version of ggufsmith, or a fork's own"
            remedy = "upgrade, or use that fork's tools"
        return UnknownTypeError.of(
            "unsupported-type", self.source.name, f"tensor {self.name[:100]!r} has type {self.type_id}, {why}", remedy
        )


def type_name(tensor: Tensor) -> str:
    return f"type {tensor.type_id}" if isinstance(tensor, Opaque) else tensor.type.name
