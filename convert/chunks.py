"""The unit of work: a few rows, read once, then encoded and written for every output that holds them."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

import numpy as np

from ..formats.output import partial_path, write_at
from ..formats.sources import Bytes
from ..formats.tensors import FLOATS, Tensor
from ..quant import codec
from ..quant.errors import GGUFSmithError, UnsupportedError, WeightError
from ..quant.types import TensorType
from .plan import PlannedFile

CHUNK_VALUES = 1 << 20
# A row is never divided between chunks, so this bounds a chunk's memory.
MAX_ROW_VALUES = 1 << 26


class Destination(NamedTuple):
    path: Path
    offset: int
    """Of the tensor's first row."""
    type: TensorType
    importance: Tensor | None


@dataclass(frozen=True)
class Chunk:
    """Frozen data, like its tensor, so that any thread or machine can run it, and run it again."""

    name: str
    tensor: Tensor
    start: int
    stop: int
    destinations: tuple[Destination, ...]
    search: codec.Search | None
    """None copies bytes without looking at them."""

    @property
    def size(self) -> int:
        return (self.stop - self.start) * self.tensor.columns

    def read(self) -> Bytes:
        return self.tensor.rows(self.start, self.stop)

    def write(self, rows: Bytes) -> None:
        encoded: dict[tuple[TensorType, int], Bytes] = {}
        for path, offset, type, importance in self.destinations:
            # Mixes agree on many tensors, which are then encoded once.
            if (key := (type, id(importance))) not in encoded:
                try:
                    encoded[key] = self._encode(rows, type, importance)
                except WeightError as error:
                    raise WeightError(self.start + error.row, error.cause, self.name) from None
            row_bytes = type.nbytes(self.tensor.columns)
            if encoded[key].nbytes != (expected := (self.stop - self.start) * row_bytes):
                raise GGUFSmithError(
                    f"tensor {self.name!r}: rows {self.start} to {self.stop} came to {encoded[key].nbytes} bytes, and "
                    f"{type} takes {expected}; this is a fault in ggufsmith, so please report it"
                )
            write_at(path, offset + self.start * row_bytes, encoded[key])

    def _encode(self, rows: Bytes, type: TensorType, importance: Tensor | None) -> Bytes:
        if self.search is None:
            return rows
        if type is self.tensor.type and type not in FLOATS:
            if type in codec.DECODABLE and not (finite := np.isfinite(codec.decode(rows, type)).all(axis=1)).all():
                raise WeightError(int(finite.argmin()), "a block has a NaN or infinite scale; the source is damaged")
            return rows
        weights = None
        if importance is not None and type.is_quantized:
            expert = self.start // _matrix_height(self.tensor) % importance.row_count
            weights = importance.values(expert, expert + 1)[0]
        blocks = codec.transcode(rows, self.tensor.type, type, importance=weights, search=self.search)
        if type is TensorType.Q4_0 and self.search != "reference":
            from .decoding.trained import restore_grid  # here, so that other types start without it

            return restore_grid(rows, self.tensor.type, blocks)
        return blocks


def chunks_of(files: Sequence[PlannedFile], search: codec.Search | None, values: int) -> Iterator[Chunk]:
    """All the work of a plan, in chunks of about `values` and in an order that depends on nothing else."""
    readers: dict[tuple[str, int], tuple[Tensor, list[Destination]]] = {}
    for file in files:
        path = partial_path(file.path).absolute()
        for planned in file.tensors:
            _, destinations = readers.setdefault((planned.name, id(planned.source)), (planned.source, []))
            destinations.append(Destination(path, planned.offset, planned.choice.type, planned.importance))
    for (name, _), (tensor, destinations) in readers.items():
        if tensor.columns > MAX_ROW_VALUES:
            raise UnsupportedError(f"tensor {name!r} has rows of {tensor.columns:,}; the limit is {MAX_ROW_VALUES:,}")
        by_expert = any(destination.importance for destination in destinations)
        for start, stop in _row_ranges(tensor, values, by_expert) if tensor.size else ():
            yield Chunk(name, tensor, start, stop, tuple(destinations), search)


def _matrix_height(tensor: Tensor) -> int:
    return math.prod(tensor.shape[-2:-1])


def _row_ranges(tensor: Tensor, values: int, by_expert: bool) -> Iterator[tuple[int, int]]:
    step = max(1, max(values, tensor.batch) // tensor.columns)
    height = _matrix_height(tensor)
    # Small matrices share a chunk, unless each has an importance of its own.
    if step > height and not by_expert:
        step = height = step - step % height
    for top in range(0, tensor.row_count, height):
        bottom = min(top + height, tensor.row_count)
        for start in range(top, bottom, step):
            yield start, min(start + step, bottom)
