"""Moves matrices toward giving the original model's outputs from the inputs that they will really get."""

from collections.abc import Iterator, Mapping
from typing import NamedTuple

import torch
from torch.nn import functional

from ..quant import feedback
from ..quant.types import TensorType
from ..run.hollow import Group
from ..run.products import Site, in_compute_dtype
from .matrices import Rows, first_row, read_matrix, read_part
from .rounding import InputCovariance
from .sums import OuterSum, add_products, weighted


class Original(NamedTuple):
    """What the original model had, for the same tokens."""

    inputs: torch.Tensor
    drift: Mapping[Site, torch.Tensor]
    """For sites that write into the residual stream: how far the stream is off, as a change of their outputs."""


class Target(NamedTuple):
    """Values to round, and the covariance to round them by."""

    name: str
    first_row: int
    values: torch.Tensor
    hessian: InputCovariance


class Regression:
    """Gathers the sums from which a group's matrices are corrected and rounded.

    Beside H there is the sum of outer(error, input) for each half of the text. The error is that of the outputs, or,
    where that is less work for about `tokens` tokens, that of the inputs, which all the matrices share.
    """

    def __init__(self, group: Group, source: Rows, tokens: int) -> None:
        self._group, self._source = group, source
        self._device, self._width = group[0].parameter.device, group[0].parameter.shape[1]
        height = sum(len(site.parameter) for site in group)
        self._by_outputs = 2 * tokens * height <= self._width * (tokens + 2 * self._width)
        self._covariance = OuterSum(self._width, self._device)
        self._halves: dict[Site | None, torch.Tensor] = {}
        self._matrices: dict[Site, torch.Tensor] = {}

    def add(self, inputs: torch.Tensor, weights: torch.Tensor, original: Original | None, early: float) -> None:
        """`early` is the share of these tokens that lies in the first half of the text."""
        self._covariance.add(scaled := weighted(inputs, weights))
        if not original:
            return
        cut = round(early * len(inputs))
        for site, errors in self._errors(original.inputs - inputs, original.drift):
            if site not in self._halves:
                self._halves[site] = torch.zeros(2, errors.shape[1], self._width, device=self._device)
            errors = weighted(errors, weights)
            add_products(self._halves[site][0], errors[:cut], scaled[:cut])
            add_products(self._halves[site][1], errors[cut:], scaled[cut:])

    def targets(self, types: Mapping[str, TensorType]) -> Iterator[Target]:
        """For the matrices that have a type. Call it once, after the last `add`."""
        self._matrices.clear()
        hessian = InputCovariance(self._covariance.total())
        parts = [(site, part) for site in self._group for part in site.parts if part.name in types]
        whitening, halves = torch.empty(0), {}
        if parts and self._halves:
            whitening = hessian.whitening(feedback.group_size(types[parts[0][1].name]))
            halves = {site: in_compute_dtype(self._halves.pop(site)) @ whitening for site in list(self._halves)}
        for site, part in parts:
            values = read_part(part, self._source).to(self._device)
            if halves:
                own = halves[site][:, part.outputs] if site in halves else in_compute_dtype(values) @ halves[None]
                values += _trusted(*own) @ whitening.T
            yield Target(part.name, first_row(part), values, hessian)

    def _errors(
        self, difference: torch.Tensor, drift: Mapping[Site, torch.Tensor]
    ) -> Iterator[tuple[Site | None, torch.Tensor]]:
        if not (drift or self._by_outputs):
            yield None, difference
            return
        for site in self._group:
            if site not in self._matrices:
                self._matrices[site] = read_matrix(site, self._source)
            errors = functional.linear(difference, self._matrices[site])
            yield site, errors + drift[site] if site in drift else errors


def _trusted(first: torch.Tensor, second: torch.Tensor) -> torch.Tensor:
    """The least-squares change along independent directions, each shrunk by how far the halves of the text disagree."""
    first, second = first.float(), second.float()
    both = first + second
    trust = 4 * (first * second).sum(0) / both.square().sum(0).clamp(min=1e-30)
    return in_compute_dtype(both.mul_(trust.clamp(min=0)))
