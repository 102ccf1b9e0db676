"""Where a tensor's rows lie in a local file, so that native code can fetch them with no help from Python."""

from collections.abc import Sequence
from typing import NamedTuple, TypeAlias

import numpy as np
from numpy.typing import NDArray

from ..quant import isa
from ..quant.types import TensorType
from .sources import FileSource

Indices: TypeAlias = NDArray[np.int64]


class ByteScales(NamedTuple):
    """For 8-bit floats: a weight is the table's entry for its byte, times the scale of its run of columns."""

    table: NDArray[np.float32]
    run: int
    dividing: bool
    scales: NDArray[np.float32]
    scale_rows: Indices
    """For each row of weights, which row of `scales` it takes."""

    def decoder(self, columns: int) -> isa.Coder:
        return isa.kernels().ByteDecoder(columns, self.table, self.scales, self.scale_rows, self.run, self.dividing)


class Located(NamedTuple):
    file: FileSource
    offsets: Indices
    """Of each row."""
    type: TensorType
    """As stored, which may be narrower than the tensor's."""
    scaled: ByteScales | None = None

    @property
    def form(self) -> object:
        """What rows must share to be read together."""
        return self.file, self.type, self.scaled and (id(self.scaled.table), self.scaled.run, self.scaled.dividing)


def merge(parts: Sequence[Located], order: Indices) -> Located | None:
    """The rows of all the parts, taken in `order`. None if the parts differ in their file or their form."""
    first = parts[0]
    if any(part.form != first.form for part in parts):
        return None
    merged = first._replace(offsets=np.concatenate([part.offsets for part in parts])[order])
    if not (scaled := [part.scaled for part in parts if part.scaled]):
        return merged
    starts = np.cumsum([0, *(len(each.scales) for each in scaled[:-1])])
    rows = np.concatenate([each.scale_rows + start for each, start in zip(scaled, starts, strict=True)])[order]
    return merged._replace(
        scaled=scaled[0]._replace(scales=np.vstack([each.scales for each in scaled]), scale_rows=rows)
    )
