"""The unit of work: a few rows, read once, then encoded and written for every output that holds them."""

import math
import pickle
from collections.abc import Collection, Iterator, Sequence
from concurrent.futures import CancelledError
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple, Self, TypeAlias

import numpy as np

from ..formats.output import partial_path, write_at
from ..formats.slabs import SLAB_VALUES
from ..formats.sources import Bytes
from ..formats.tensors import FLOATS, Tensor
from ..quant import codec
from ..quant.errors import FormatError, GGUFSmithError, UnsupportedError, WeightError
from ..quant.trained import restore_grid
from .context import WriteContext
from .native import write_natively
from .plan import Placement, PlannedFile

CHUNK_VALUES = SLAB_VALUES
# A row is never divided between chunks, so this bounds a chunk's memory.
MAX_ROW_VALUES = 1 << 26
# Native code takes chunks together. It holds few of their rows at once, but the place and the scales of each.
_NATIVE_ROWS = 1 << 17

Outcome: TypeAlias = dict[int, GGUFSmithError]
"""The error for each output, by its number, into which a chunk could not be written."""


class Division(NamedTuple):
    """How rows are cut into numbered chunks: small matrices share one, and a large matrix gets several."""

    rows: int
    group: int
    """The rows of as many whole matrices as fit in a chunk, and at least of one. No chunk spans two groups."""
    step: int
    """The most rows in a chunk."""

    @classmethod
    def of(cls, tensor: Tensor, values: int, *, by_matrix: bool) -> Self:
        height, step = _matrix_height(tensor), max(1, max(values, tensor.batch) // tensor.columns)
        return cls(tensor.row_count, height * (1 if by_matrix else max(1, step // height)), step)

    @property
    def chunks(self) -> int:
        return -(-self.rows // self.group) * self._per_group

    def start_of(self, chunk: int) -> int:
        """Its first row, which is also where the chunk before it ends."""
        group, within = divmod(chunk, self._per_group)
        return min(group * self.group + within * self.step, self.rows)

    @property
    def _per_group(self) -> int:
        return -(-self.group // self.step)


@dataclass(frozen=True)
class Transfer:
    """A tensor and all its places. Frozen data, so that any thread or machine can run a chunk, and run it again."""

    name: str
    tensor: Tensor
    division: Division
    placements: tuple[Placement, ...]

    @cached_property
    def pickled(self) -> bytes:
        """For Ray. Stacked experts are described by hundreds of views, which each task would else pickle anew."""
        return pickle.dumps(self)

    def size(self, chunks: range) -> int:
        return (self.division.start_of(chunks.stop) - self.division.start_of(chunks.start)) * self.tensor.columns

    def run(self, chunks: range, failed: Collection[int], context: WriteContext) -> Outcome:
        """Leaves out the outputs that have `failed`."""
        outcome: Outcome = {}
        division, count = self.division, min(context.native_chunks, _NATIVE_ROWS // self.division.step) or 1
        for first in range(0, len(chunks), count):
            together = chunks[first : first + count]
            start, stop = division.start_of(together.start), division.start_of(together.stop)
            places = [place for place in self.placements if place.output not in failed and place.output not in outcome]
            if places and not write_natively(self.tensor, start, stop, places, division.step, context):
                for chunk in together:
                    outcome |= self._run(chunk, [place for place in places if place.output not in outcome], context)
        return outcome

    def _run(self, chunk: int, places: Sequence[Placement], context: WriteContext) -> Outcome:
        if context.stopped[0]:
            raise CancelledError
        if not places:
            return {}
        start, stop = self.division.start_of(chunk), self.division.start_of(chunk + 1)
        try:
            rows = self.tensor.rows(start, stop)
        except (FormatError, UnsupportedError, WeightError) as error:
            return {place.output: error for place in places}
        with context.core:
            return self._write(rows, start, stop, places)

    def _write(self, rows: Bytes, start: int, stop: int, places: Sequence[Placement]) -> Outcome:
        outcome: Outcome = {}
        encoded: dict[object, Bytes] = {}
        for place in places:
            if (key := place.encoding) not in encoded:
                try:
                    encoded[key] = self._encode(rows, start, place)
                except WeightError as error:
                    outcome[place.output] = WeightError(start + error.row, error.cause, self.name)
                    continue
            row_bytes = place.type.nbytes(self.tensor.columns)
            if (found := encoded[key].nbytes) != (expected := (stop - start) * row_bytes):
                cause = f"rows {start} to {stop} came to {found} bytes, and {place.type} takes {expected}"
                raise GGUFSmithError.of(
                    "internal", self.name, cause, "this is a fault in ggufsmith, so please report it"
                )
            write_at(place.path, place.offset + start * row_bytes, encoded[key])
        return outcome

    def _encode(self, rows: Bytes, start: int, place: Placement) -> Bytes:
        type, importance = place.type, place.importance
        if place.search is None:
            return rows
        if type is self.tensor.type and type not in FLOATS:
            if type in codec.DECODABLE and not (finite := np.isfinite(codec.decode(rows, type)).all(axis=1)).all():
                raise WeightError(int(finite.argmin()), "a block has a NaN or infinite scale; the source is damaged")
            return rows
        weights = None
        if importance is not None and type.is_quantized:
            expert = start // _matrix_height(self.tensor) % importance.row_count
            weights = importance.values(expert, expert + 1)[0]
        blocks = codec.transcode(rows, self.tensor.type, type, importance=weights, search=place.search)
        return restore_grid(rows, self.tensor.type, blocks) if place.restores_grid else blocks


def transfers_of(outputs: Sequence[Sequence[PlannedFile]], values: int) -> Iterator[Transfer]:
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
        if tensor.size:
            # Each expert has an importance of its own.
            division = Division.of(tensor, values, by_matrix=any(place.importance for place in placements))
            yield Transfer(name, tensor, division, tuple(placements))


def _matrix_height(tensor: Tensor) -> int:
    return math.prod(tensor.shape[-2:-1])
