"""Importance matrices (imatrix): for each weight matrix, the mean square of its inputs, with one row for each expert.

The GGUF form holds `NAME.in_sum2` (experts, columns) and `NAME.counts` (experts, 1). The legacy .dat form is

    entry count:i32
    each entry:  name length:i32, name, calls:i32, value count:i32, values:f32[] (the means, times calls)
    optionally:  chunks:i32, name length:i32, the name of the data set
"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from ..quant.errors import FormatError
from ..quant.types import TensorType
from . import gguf
from .cursor import Cursor
from .metadata import Metadata, whole_number
from .model import Model
from .sources import Bytes, ByteSource, head
from .tensors import Floats, Stored, Tensor, constant
from .text import refuse_placeholder
from .views import reshape

SUMS, COUNTS = ".in_sum2", ".counts"
_MAX_ENTRIES = 1 << 18
_MAX_NAME_BYTES = 16 << 20


@dataclass(frozen=True)
class Importance(Tensor):
    """Sums over their counts. Where the calibration text said nothing, every column matters as much as the average."""

    sums: Tensor
    counts: Tensor

    def measured(self, start: int, stop: int) -> Floats:
        """The means as recorded: zero for an expert or a column that saw no input."""
        sums, counts = self.sums.values(start, stop), self.counts.values(start, stop)
        with np.errstate(all="ignore"):
            return np.where(counts == 0, 0 * sums, sums / counts)

    def rows(self, start: int, stop: int) -> Bytes:
        means = self.measured(start, stop)
        for row in means:
            if (unseen := row == 0).any():
                row[unseen] = 1 if unseen.all() else row[~unseen].mean(dtype=np.float64)
        return means.view(np.uint8)

    def per_expert(self, experts: int) -> "Importance":
        """The legacy form runs all experts together, under one count."""
        if self.row_count == experts:
            return self
        shape = (experts, self.size // experts)
        counts = np.resize(self.counts.numpy(), (experts, 1))
        return Importance(self.type, shape, reshape(self.sums, shape), constant(counts))


@dataclass(frozen=True)
class _WeightedSum(Tensor):
    """The sum of tensors of one shape, each times its factor."""

    terms: tuple[Tensor, ...]
    factors: tuple[int, ...]

    def rows(self, start: int, stop: int) -> Bytes:
        total = np.zeros((stop - start, self.columns), np.float32)
        for term, factor in zip(self.terms, self.factors, strict=True):
            total += term.values(start, stop) * factor
        return total.view(np.uint8)


def merged(entries: Sequence[Importance], tokens_per_count: Sequence[int]) -> Importance:
    """Entries of one shape as one: sums and counts add up, so each weighs as much as the tokens that it saw."""
    if len(entries) == 1:
        return entries[0]

    def total(*terms: Tensor) -> Tensor:
        return _WeightedSum(TensorType.F32, terms[0].shape, terms, tuple(tokens_per_count))

    return replace(entries[0], sums=total(*(e.sums for e in entries)), counts=total(*(e.counts for e in entries)))


@dataclass(frozen=True)
class Imatrix:
    source: ByteSource
    entries: Mapping[str, Importance]
    dataset: str
    chunks: int
    chunk_size: int | None = None
    """None for the legacy form, which does not record it, and whose counts are of chunks instead of tokens."""


class Sums(NamedTuple):
    """An entry that is being measured."""

    squares: NDArray[np.float64]
    """(experts, columns)"""
    counts: NDArray[np.float64]
    """(experts, 1)"""


def as_gguf(entries: Mapping[str, Sums], datasets: Sequence[str], chunks: int, context: int) -> Model:
    metadata: Metadata = {
        "general.type": "imatrix",
        "imatrix.datasets": list(datasets),
        "imatrix.chunk_count": chunks,
        "imatrix.chunk_size": context,
    }
    tensors = {
        name + suffix: constant(values)
        for name, entry in sorted(entries.items())
        for suffix, values in zip((SUMS, COUNTS), entry, strict=True)
    }
    return Model("gguf", metadata, tensors)


def read(source: ByteSource) -> Imatrix:
    refuse_placeholder(source.name, start := head(source))
    return _read_gguf(source) if start.startswith(gguf.MAGIC) else _read_legacy(source)


def _entry(sums: Tensor, counts: Tensor) -> Importance:
    shape = (counts.size, sums.size // counts.size)
    return Importance(TensorType.F32, shape, reshape(sums, shape), reshape(counts, (counts.size, 1)))


def _read_gguf(source: ByteSource) -> Imatrix:
    file = gguf.read_file(source)
    names = {name.rpartition(".")[0]: None for name in file.tensors if name.endswith((SUMS, COUNTS))}
    if not names:
        raise FormatError.of(
            "wrong-format", source.name, "a GGUF file with no importance entries", "give the output of `imatrix`"
        )
    entries = {}
    for name in names:
        sums, counts = file.tensors.get(name + SUMS), file.tensors.get(name + COUNTS)
        if not (sums and counts and sums.size and counts.size) or sums.size % counts.size:
            raise FormatError.of(
                "damaged-file",
                source.name,
                f"entry {name!r} needs {SUMS} and {COUNTS} tensors of matching sizes",
                "download or compute it again",
            )
        entries[name] = _entry(sums, counts)
    datasets = file.metadata.get("imatrix.datasets")
    dataset = datasets[0] if isinstance(datasets, list) and datasets else ""
    chunks, chunk_size = (whole_number(file.metadata, f"imatrix.chunk_{key}") for key in ("count", "size"))
    return Imatrix(source, entries, dataset, chunks, chunk_size)


def _read_legacy(source: ByteSource) -> Imatrix:
    cursor = Cursor(source, _MAX_NAME_BYTES)

    def text(what: str) -> str:
        return cursor.take(cursor.unpack("i", what)[0], what).decode("utf-8", "surrogateescape")

    (count,) = cursor.unpack("i", "the number of entries")
    if not 0 < count <= _MAX_ENTRIES:
        raise cursor.error(
            "wrong-format",
            "not an importance matrix, in either the GGUF or the older .dat form",
            "give the output of `imatrix`",
        )
    entries = {}
    for _ in range(count):
        name = text("the name of an entry")
        what = f"entry {name[:100]!r}"
        calls, length = cursor.unpack("ii", what)
        if length < 1 or name in entries:
            raise cursor.damaged(f"{what} is empty or appears twice")
        sums = Stored(TensorType.F32, (length,), source, cursor.position)
        cursor.skip(sums.nbytes, what)
        entries[name] = _entry(sums, constant(np.array([max(calls, 1)])))
    if not cursor.remaining:
        return Imatrix(source, entries, "", 0)
    (chunks,) = cursor.unpack("i", "the number of chunks")
    return Imatrix(source, entries, text("the name of the data set"), chunks)
