"""Quantizes the matrices in the order in which the model uses them.

Two sets of hidden states pass through each layer: the original model's, then the quantized one's. When the second
reaches a matrix, all before it is quantized already. The matrix is moved toward giving the original's outputs from
the inputs that it will really get, is rounded, and the layer goes on with the result.
"""

from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import cached_property

import torch
from torch.nn import functional

from ..formats.slabs import slabs
from ..formats.sources import Bytes
from ..quant import codec, feedback
from ..quant.errors import WeightError, warn
from ..quant.threads import Workers
from ..run.products import Multiply, Products, Site, narrowed, outer_sum
from . import residuals
from .rounding import Columns, Rows, quantize
from .scratch import Scratch
from .survey import Findings, Recording, Survey

_SLAB_ROWS = 8192


@dataclass
class _Inputs:
    """What the two models give to one or more matrices, each as (tokens, width)."""

    original: torch.Tensor
    actual: torch.Tensor
    weights: torch.Tensor

    @cached_property
    def columns(self) -> Columns:
        return Columns.of(self.actual, self.weights)

    @cached_property
    def shortfall(self) -> list[torch.Tensor]:
        return self.against(self.original - self.actual)

    def against(self, errors: torch.Tensor) -> list[torch.Tensor]:
        """The mean of outer(error, input), as the shares of the two halves of the text."""
        halves = zip(*(values.tensor_split(2) for values in (errors, self.actual, self.weights)), strict=True)
        return [outer_sum(*half) / self.weights.sum().clamp(min=1e-30) for half in halves]


@dataclass
class _Original:
    """The original model's pass through a layer."""

    inputs: dict[Site, torch.Tensor]
    stream: list[torch.Tensor]
    """The residual stream at each norm."""
    multipliers: dict[Site, float]
    """For the sites that write into that stream."""


@dataclass
class Sequencer:
    """Serves several variants at once, as they share the original model's pass."""

    survey: Survey
    scratches: Sequence[Scratch]
    search: codec.Search
    workers: Workers
    _idle: set[tuple[str, int]] = field(default_factory=set)

    def quantize_all(self) -> None:
        network = self.survey.network
        count = len(network.layers)
        self.workers.report("Calibrating", 0, count + 1)
        self._round_ends()
        original = self.survey.embedded(network.weights)
        states = [self.survey.embedded(network.bind(scratch.tensors())) for scratch in self.scratches]
        for index in range(count):
            self.workers.report("Calibrating", index + 1, count + 1)
            original = self._layer(index, original, states)
        self.workers.report("Calibrating", count + 1, count + 1)
        if self._idle:
            warn(f"{len(self._idle)} matrices saw no token and are rounded plainly; more varied text would reach them")

    def _round_ends(self) -> None:
        """The head is not corrected. That would chase shifts common to all logits, and spoil a tied embedding."""
        for name, covariance in self.survey.load("ends").items():
            if not (scratches := [scratch for scratch in self.scratches if name in scratch.types]):
                continue
            columns, table = Columns(covariance), self.survey.network.tensors[name]
            for start, stop in slabs(table.row_count, table.columns, _SLAB_ROWS * table.columns):
                slab = torch.tensor(table.values(start, stop))
                for scratch in scratches:
                    self._round(scratch, name, start, slab, columns)

    def _layer(self, index: int, hidden: torch.Tensor, states: list[torch.Tensor]) -> torch.Tensor:
        """Advances `states`, and returns the original model's."""
        network, found = self.survey.network, self.survey.load(index)
        rows = {name: list(map(Rows, blocks)) for name, blocks in found.pop("outputs").items()}
        recording = Recording()
        samples: dict[Site, tuple[torch.Tensor, int]] = {}

        def multiply(site: Site, inputs: torch.Tensor) -> torch.Tensor:
            outputs = recording(site, inputs)
            if stream and not site.is_expert:
                sample = outputs.flatten(0, -2)[: residuals.SAMPLE_TOKENS].float().clone()
                samples[site] = sample, len(stream) - 1
            return outputs

        with network.layer(index, network.weights) as run:
            sites = network.sites(index)
            with residuals.watching_norms(network.layers[index]) as stream, Products(sites, multiply, found["routing"]):
                hidden = run(hidden)
            stream.append(hidden.flatten(0, 1))
            original = _Original(
                {site: inputs for inputs, group in recording.groups for site in group},
                stream,
                {
                    site: residuals.multiplier(sample, stream[at], stream[at + 1])
                    for site, (sample, at) in samples.items()
                },
            )
            for number, scratch in enumerate(self.scratches):
                with residuals.watching_norms(network.layers[index]) as own_stream:
                    quantizing = self._quantizing(scratch, original, own_stream, found, rows)
                    with Products(sites, quantizing, found["routing"]):
                        states[number] = run(states[number])
                for site in set(sites) - set(original.inputs):
                    self._round_idle(scratch, site)
        return hidden

    def _quantizing(
        self,
        scratch: Scratch,
        original: _Original,
        stream: list[torch.Tensor],
        found: Findings,
        rows: dict[str, list[Rows]],
    ) -> Multiply:
        latest: list[_Inputs] = []

        def multiply(site: Site, given: torch.Tensor) -> torch.Tensor:
            if not latest or latest[0].original is not original.inputs[site]:
                latest[:] = [
                    _Inputs(original.inputs[site], narrowed(given).flatten(0, -2), found["token_weights"][site.key])
                ]
            inputs, weight, drift = latest[0], site.weight.clone(), None
            if multiplier := original.multipliers.get(site):
                drift = inputs.against((original.stream[len(stream) - 1] - stream[-1]) / multiplier)
            for name, expert, outputs in (part for part in site.parts if part.name in scratch.types):
                own_drift = drift and [half[outputs] for half in drift]
                target = self._corrected(scratch, name, weight[outputs], inputs, own_drift)
                blocks = self._round(scratch, name, expert * len(outputs), target, inputs.columns, rows.get(name, ()))
                weight[outputs] = torch.from_numpy(codec.decode(blocks, scratch.types[name])).to(weight.device)
            return functional.linear(inputs.actual, narrowed(weight)).view(*given.shape[:-1], -1)

        return multiply

    @staticmethod
    def _corrected(
        scratch: Scratch, name: str, weight: torch.Tensor, inputs: _Inputs, drift: list[torch.Tensor] | None
    ) -> torch.Tensor:
        halves = [(narrowed(weight) @ narrowed(half)).float() for half in inputs.shortfall]
        halves = list(map(torch.add, halves, drift)) if drift else halves
        return weight + inputs.columns.correction(halves, feedback.group_size(scratch.types[name]))

    def _round(
        self, scratch: Scratch, name: str, first: int, target: torch.Tensor, columns: Columns, rows: Sequence[Rows] = ()
    ) -> Bytes:
        search, threads = self.search, self.workers.count
        try:
            blocks = quantize(target, scratch.types[name], columns, rows, search, threads)
        except WeightError as error:
            raise WeightError(first + error.row, error.cause, name) from None
        scratch.write(name, first, blocks)
        return blocks

    def _round_idle(self, scratch: Scratch, site: Site) -> None:
        for name, expert, outputs in (part for part in site.parts if part.name in scratch.types):
            self._idle.add((name, expert))
            uniform = Columns(torch.eye(site.weight.shape[1]))
            self._round(scratch, name, expert * len(outputs), site.weight[outputs], uniform)
