"""Finds the rows of the source's matrices in the file, by their values.

Converters rename, split, fuse, stack, transpose and reorder, but a row stays near to what it was. A few anchor rows of
each of the file's matrices show which are worth decoding. Only the layer's number is taken from a name, as the first
place to look.
"""

import re
from collections import Counter
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import torch

from ...formats.slabs import slabs
from ...formats.tensors import Tensor
from ...quant.types import TensorType
from .streaming import MIN_COLUMNS, Piece

_SKETCH = 256  # the columns by which the nearest row is chosen
_ANCHORS, _EXPERT_ANCHORS = 32, 4
_RESEMBLES = 0.7  # a relative distance. Unrelated rows are 1.4 apart, and 1-bit types about 0.5.
_MOST_PAIRS = 1 << 30
_MOST_WIDE_SEARCHES = 16
_EMBEDDING, _HEAD = "token_embd.weight", "output.weight"


def typical_error(type: TensorType) -> float:
    """Of rounding to a type, relative to the weights. Each bit halves it; a float may have passed through BF16."""
    return max(2 * 2**-type.bits_per_weight, 1e-3)


def allowed_error(type: TensorType) -> float:
    """Calibration trades a larger error in the weights for a smaller one in the outputs."""
    return min(3 * typical_error(type), _RESEMBLES)


def layer_of(name: str) -> int | None:
    return int(found[1]) if (found := re.search(r"\.(\d+)\.", name)) else None


@dataclass(frozen=True, eq=False)
class Matrix:
    """A tensor of the file, or one expert's part of it."""

    name: str
    tensor: Tensor
    expert: int
    transposed: bool

    @property
    def shape(self) -> tuple[int, ...]:
        return self.tensor.shape[-2:][:: -1 if self.transposed else 1]

    def decode(self) -> torch.Tensor:
        height, width = self.tensor.shape[-2:]
        values, first = torch.empty(height, width), self.expert * height
        for slab in slabs(height, width):
            values.numpy()[slab.rows] = self.tensor.values(first + slab.start, first + slab.stop)
        return values.T if self.transposed else values

    @cached_property
    def anchor_rows(self) -> list[int]:
        count = _ANCHORS if len(self.tensor.shape) == 2 else _EXPERT_ANCHORS
        # Steps of the golden ratio are even, and fall in with no head size.
        return sorted({int((step + 1) * 0.618034 % 1 * self.shape[0]) for step in range(count)})

    @cached_property
    def anchors(self) -> torch.Tensor:
        if self.transposed:
            return self.decode()[self.anchor_rows, :_SKETCH]
        rows = [self.expert * self.shape[0] + row for row in self.anchor_rows]
        return torch.cat([torch.tensor(self.tensor.values(row, row + 1)[:, :_SKETCH]) for row in rows])


class Link(NamedTuple):
    """Rows of a piece of the source, and the rows of one of the file's matrices that resemble them."""

    matrix: Matrix
    transposed: bool
    """Whether the source's rows here are the piece's columns."""
    source_rows: torch.Tensor
    file_rows: torch.Tensor
    is_rounded: torch.Tensor
    """For each row, whether rounding explains its difference."""
    products: torch.Tensor
    """Over all the rows: source · source, source · file, file · file, and the part of that along the source's row."""

    @property
    def is_most(self) -> bool:
        """Of the file's matrix. A few rows may resemble each other by chance."""
        return 2 * len(self.file_rows) >= self.matrix.shape[0]

    @property
    def scale(self) -> float:
        """A factor on all the rows that rounding does not explain. Rounding shrinks them by its squared error."""
        ours, shared, theirs, _ = self.products.tolist()
        if min(ours, shared, theirs) <= 0:
            return 1.0
        scale, shrunk, slack = shared / ours, shared**2 / (ours * theirs), typical_error(self.matrix.tensor.type) / 3
        return 1.0 if shrunk - slack <= scale <= 1 + slack else scale


class Matcher:
    def __init__(self, tensors: Mapping[str, Tensor]) -> None:
        self.tensors = {name: t for name, t in tensors.items() if len(t.shape) in (2, 3) and t.size and t.columns > 1}
        self._by_layer: dict[int | None, list[Matrix]] = {}
        for name, tensor in self.tensors.items():
            experts = range(tensor.row_count // tensor.shape[-2])
            matrices = [Matrix(name, tensor, expert, way) for expert in experts for way in (False, True)]
            self._by_layer.setdefault(layer_of(name), []).extend(matrices)
        self._used_up: set[tuple[str, int]] = set()
        self._wide_searches = 0

    def match(self, piece: Piece, values: torch.Tensor) -> list[Link]:
        # A tied source may be in the file twice, in two types.
        barred = _HEAD if piece.is_lookup else _EMBEDDING if _HEAD in self.tensors else None
        nearby = [each for each in self._by_layer.get(layer_of(piece.parameter), []) if each.name != barred]
        links = self._match(values, nearby)
        if not links and self._wide_searches < _MOST_WIDE_SEARCHES:
            self._wide_searches += 1
            everywhere = (each for layer in self._by_layer.values() for each in layer)
            links = self._match(values, [each for each in everywhere if not each.transposed and each.name != barred])
        for link in links:
            if link.is_rounded.sum() == link.matrix.shape[0] and link.matrix.name != _EMBEDDING:
                self._used_up.add((link.matrix.name, link.matrix.expert))
        return links

    def _match(self, values: torch.Tensor, matrices: list[Matrix]) -> list[Link]:
        matrices = [each for each in matrices if (each.name, each.expert) not in self._used_up]
        searches = [_Search(values, False), _Search(values.T, True)]
        # A transposed matrix must be decoded for its anchors, so those come last.
        for way in (False, True):
            for search in searches:
                if not any(other.is_started for other in searches if other is not search):
                    search.among(each for each in matrices if each.transposed == way)
        return [link for search in searches for link in search.links()]


class _Search:
    """Keeps, for each row of the source, the nearest row of the file so far."""

    def __init__(self, rows: torch.Tensor, transposed: bool) -> None:
        self._rows, self._transposed = rows, transposed
        self._matrices: list[Matrix] = []
        self._distances = torch.full((len(rows),), _RESEMBLES)
        self._owners, self._file_rows = torch.full((2, len(rows)), -1)
        self._is_rounded = torch.zeros(len(rows), dtype=torch.bool)
        self._products = torch.zeros(len(rows), 4, dtype=torch.float64)

    @property
    def is_started(self) -> bool:
        return bool((self._owners >= 0).sum() * 8 >= len(self._rows))

    def among(self, matrices: Iterable[Matrix]) -> None:
        fitting = [each for each in matrices if each.shape[1] == self._rows.shape[1] >= MIN_COLUMNS]
        if not fitting or (self._owners >= 0).all():
            return
        distances, nearest = _nearest(torch.cat([each.anchors for each in fitting]), self._rows)
        counts = [len(each.anchor_rows) for each in fitting]
        candidates = zip(fitting, distances.split(counts), nearest.split(counts), strict=True)
        for matrix, apart, rows in sorted(candidates, key=lambda candidate: float(candidate[1].min())):
            hits = apart < _RESEMBLES
            if hits.any() and not self._is_rounded[rows[hits]].all():
                self._try(matrix, (rows - torch.tensor(matrix.anchor_rows))[hits].tolist())

    def links(self) -> Iterator[Link]:
        for number, matrix in enumerate(self._matrices):
            if len(rows := (self._owners == number).nonzero()[:, 0]):
                kept = rows.int(), self._file_rows[rows].int(), self._is_rounded[rows], self._products[rows].sum(0)
                yield Link(matrix, self._transposed, *kept)

    def _try(self, matrix: Matrix, shifts: list[int]) -> None:
        """Most rows keep their order, so the anchors' commonest shift is tried before any search."""
        self._matrices.append(matrix)
        values, shift = matrix.decode(), Counter(shifts).most_common(1)[0][0]
        run = torch.arange(max(0, -shift), min(len(values), len(self._rows) - shift))
        self._offer(run + shift, values, run)
        is_free = torch.ones(len(values), dtype=torch.bool)
        is_free[self._file_rows[self._is_rounded & (self._owners == len(self._matrices) - 1)]] = False
        wanted, free = (~self._is_rounded).nonzero()[:, 0], is_free.nonzero()[:, 0]
        if 0 < len(wanted) * len(free) <= _MOST_PAIRS:
            _, nearest = _nearest(self._rows[wanted, :_SKETCH], values[free, :_SKETCH])
            self._offer(wanted, values, free[nearest])

    def _offer(self, source_rows: torch.Tensor, values: torch.Tensor, file_rows: torch.Tensor) -> None:
        allowed = allowed_error(self._matrices[-1].tensor.type)
        for slab in slabs(len(source_rows), values.shape[1], 1 << 18):
            rows, others = source_rows[slab.rows], file_rows[slab.rows]
            ours, theirs = self._rows.index_select(0, rows), values.index_select(0, others)
            our_size, their_size, apart = (each.norm(dim=1).double() for each in (ours, theirs, ours - theirs))
            # A row of nearly nothing is lost in the rounding of its scale, and does not matter.
            distances = (apart / our_size.clamp(min=self._least_size)).float()
            shared = (our_size**2 + their_size**2 - apart**2) / 2
            along = (shared / our_size).square().nan_to_num(0, 0)
            products = torch.stack([our_size**2, shared, their_size**2, along], 1)
            is_nearer = distances < self._distances[rows]
            rows = rows[is_nearer]
            self._distances[rows], self._products[rows] = distances[is_nearer], products[is_nearer]
            self._owners[rows], self._file_rows[rows] = len(self._matrices) - 1, others[is_nearer]
            self._is_rounded[rows] = distances[is_nearer] <= allowed

    @cached_property
    def _least_size(self) -> float:
        return float(self._rows.norm() / len(self._rows) ** 0.5) / 10 + 1e-30


def _nearest(wanted: torch.Tensor, rows: torch.Tensor) -> tuple[torch.Tensor, torch.Tensor]:
    """For each wanted row, the relative distance to the nearest of `rows`, and its index."""
    rows = rows[:, :_SKETCH].contiguous()
    sizes = rows.square().sum(1)
    parts = wanted.split(max(1, (1 << 22) // len(rows)))
    least = [torch.addmm(sizes, part, rows.T, alpha=-2).min(1) for part in parts]
    squares = 1 + torch.cat([each.values for each in least]) / wanted.square().sum(1)
    return squares.nan_to_num(1, 1, 1).clamp(min=0).sqrt(), torch.cat([each.indices for each in least])
