"""Reads the matrices that a hollow layer multiplies by."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from typing import TypeAlias

import torch
from torch.nn import functional

from ..formats.slabs import slabs
from ..formats.tensors import Floats, Tensor
from ..run.binding import Part
from ..run.products import Site, compute_dtype
from .store import Store

Rows: TypeAlias = Callable[[str, int, int], Floats]
"""Gives a range of the rows of the tensor with some name."""
CACHE_BYTES = 256 << 20


def rows_of(tensors: Mapping[str, Tensor]) -> Rows:
    return lambda name, start, stop: tensors[name].values(start, stop)


def first_row(part: Part) -> int:
    return part.expert * len(part.outputs)


def read_part(part: Part, rows: Rows) -> torch.Tensor:
    return torch.from_numpy(rows(part.name, first_row(part), first_row(part) + len(part.outputs)))


def read_matrix(site: Site, rows: Rows) -> torch.Tensor:
    """In the compute dtype, with transformers' order of outputs and the GGUF's order of inputs."""
    device, (_, width) = site.parameter.device, site.parameter.shape
    matrix = torch.empty(site.parameter.shape, dtype=compute_dtype(device), device=device)
    for part in site.parts:
        outputs, first = torch.from_numpy(part.outputs).to(device), first_row(part)
        for start, stop in slabs(len(outputs), width, 16 << 20):
            values = torch.from_numpy(rows(part.name, first + start, first + stop))
            matrix.index_copy_(0, outputs[start:stop], values.to(matrix))
    return matrix


@dataclass
class Matrices:
    """Reads each matrix once for all micro-batches. Those that do not fit in `CACHE_BYTES` wait in `store`."""

    rows: Rows
    store: Store
    _held: dict[Site, torch.Tensor] = field(default_factory=dict)
    _stored: set[Site] = field(default_factory=set)
    _bytes: int = 0

    def __getitem__(self, site: Site) -> torch.Tensor:
        if site in self._held:
            return self._held[site]
        if site in self._stored:
            matrix: torch.Tensor = self.store.mapped(("matrix", *site.key))
        elif self._bytes + (matrix := read_matrix(site, self.rows)).nbytes <= CACHE_BYTES:
            self._held[site] = matrix
            self._bytes += matrix.nbytes
        else:
            self.store["matrix", *site.key] = matrix
            self._stored.add(site)
        return matrix

    def multiply(self, site: Site, inputs: torch.Tensor) -> torch.Tensor:
        return functional.linear(inputs, self[site])
