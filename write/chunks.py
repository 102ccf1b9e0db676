"""The unit of work: a few rows, read once, then encoded and written for every output that holds them."""

import math
from collections.abc import Collection, Iterator, Sequence
from contextlib import AbstractContextManager, nullcontext
from dataclasses import dataclass, replace
from pathlib import Path
from typing import NamedTuple, Self, TypeAlias

import numpy as np

from ..formats.output import partial_path, write_at
from ..formats.slabs import SLAB_VALUES, Slab, slabs
from ..formats.sources import Bytes
from ..formats.tensors import FLOATS, Tensor
from ..quant import codec
from ..quant.errors import FormatError, GGUFSmithError, UnsupportedError, WeightError
from ..quant.trained import restore_grid
from ..quant.types import TensorType
from .plan import PlannedFile

CHUNK_VALUES = SLAB_VALUES
# A row is never divided between chunks, so this bounds a chunk's memory.
MAX_ROW_VALUES = 1 << 26

Outcome: TypeAlias = dict[int, GGUFSmithError]
"""The error for each output, by its number, into which a chunk could not be written."""


class Placement(NamedTuple):
    """Where one output holds a tensor, and in what form."""

    output: int
    path: Path
    offset: int
    """Of the tensor's first row."""
    type: TensorType
    importance: Tensor | None
    search: codec.Search | None


@dataclass(frozen=True)
class Chunk:
    """Frozen data, like its tensor, so that any thread or machine can run it, and run it again."""

    name: str
    tensor: Tensor
    start: int
    stop: int
    placements: tuple[Placement, ...]

    @property
    def size(self) -> int:
        return (self.stop - self.start) * self.tensor.columns

    def without(self, outputs: Collection[int]) -> Self:
        if not outputs:
            return self
        return replace(self, placements=tuple(place for place in self.placements if place.output not in outputs))

    def run(self, core: AbstractContextManager[object] | None = None) -> Outcome:
        """`core` is held while the rows are encoded, and not while they are fetched."""
        if not self.placements:
            return {}
        try:
            rows = self.tensor.rows(self.start, self.stop)
        except (FormatError, UnsupportedError, WeightError) as error:
            return {place.output: error for place in self.placements}
        with core or nullcontext():
            return self._write(rows)

    def _write(self, rows: Bytes) -> Outcome:
        outcome: Outcome = {}
        encoded: dict[tuple[TensorType, int, codec.Search | None], Bytes] = {}
        for place in self.placements:
            # Mixes agree on many tensors, which are then encoded once.
            if (key := (place.type, id(place.importance), place.search)) not in encoded:
                try:
                    encoded[key] = self._encode(rows, place)
                except WeightError as error:
                    outcome[place.output] = WeightError(self.start + error.row, error.cause, self.name)
                    continue
            row_bytes = place.type.nbytes(self.tensor.columns)
            if (found := encoded[key].nbytes) != (expected := (self.stop - self.start) * row_bytes):
                cause = f"rows {self.start} to {self.stop} came to {found} bytes, and {place.type} takes {expected}"
                raise GGUFSmithError.of(
                    "internal", self.name, cause, "this is a fault in ggufsmith, so please report it"
                )
            write_at(place.path, place.offset + self.start * row_bytes, encoded[key])
        return outcome

    def _encode(self, rows: Bytes, place: Placement) -> Bytes:
        type, importance = place.type, place.importance
        if place.search is None:
            return rows
        if type is self.tensor.type and type not in FLOATS:
            if type in codec.DECODABLE and not (finite := np.isfinite(codec.decode(rows, type)).all(axis=1)).all():
                raise WeightError(int(finite.argmin()), "a block has a NaN or infinite scale; the source is damaged")
            return rows
        weights = None
        if importance is not None and type.is_quantized:
            expert = self.start // _matrix_height(self.tensor) % importance.row_count
            weights = importance.values(expert, expert + 1)[0]
        blocks = codec.transcode(rows, self.tensor.type, type, importance=weights, search=place.search)
        if type is TensorType.Q4_0 and place.search != "reference":
            return restore_grid(rows, self.tensor.type, blocks)
        return blocks


def chunks_of(outputs: Sequence[Sequence[PlannedFile]], values: int) -> Iterator[Chunk]:
    """All the work of a plan, in chunks of about `values` and in an order that depends on nothing else."""
    readers: dict[tuple[str, int], tuple[Tensor, list[Placement]]] = {}
    for number, files in enumerate(outputs):
        for file in files:
            path = partial_path(file.path).absolute()
            for t in file.tensors:
                _, placements = readers.setdefault((t.name, id(t.source)), (t.source, []))
                placements.append(Placement(number, path, t.offset, t.choice.type, t.importance, file.search))
    for (name, _), (tensor, placements) in readers.items():
        if tensor.columns > MAX_ROW_VALUES:
            cause = f"it has rows of {tensor.columns:,}, and the limit is {MAX_ROW_VALUES:,}"
            raise UnsupportedError.of("over-limit", name, cause)
        by_expert = any(place.importance for place in placements)
        for start, stop in _row_ranges(tensor, max(values, tensor.batch), by_expert) if tensor.size else ():
            yield Chunk(name, tensor, start, stop, tuple(placements))


def _matrix_height(tensor: Tensor) -> int:
    return math.prod(tensor.shape[-2:-1])


def _row_ranges(tensor: Tensor, values: int, by_expert: bool) -> Iterator[Slab]:
    """Small matrices share a chunk, unless each has an importance of its own. Large ones get several."""
    height = _matrix_height(tensor)
    for first, last in slabs(tensor.row_count // height, height * tensor.columns, 0 if by_expert else values):
        yield from slabs((last - first) * height, tensor.columns, values, first=first * height)
