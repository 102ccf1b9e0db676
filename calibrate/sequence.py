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
from ..run.products import MatmulInterceptor, Multiply, Site, in_compute_dtype, outer_sum
from . import residuals
from .rounding import InputCovariance, OutputCovariance, quantize
from .scratch import Scratch
from .survey import EMBEDDING_AND_HEAD, InputRecorder, LayerStatistics, Survey

_SLAB_ROWS = 8192


@dataclass
class _Inputs:
    """What the two models give to one or more matrices, each as (tokens, width)."""

    original: torch.Tensor
    actual: torch.Tensor
    weights: torch.Tensor

    @cached_property
    def hessian(self) -> InputCovariance:
        return InputCovariance.of(self.actual, self.weights)

    @cached_property
    def input_error(self) -> list[torch.Tensor]:
        return self.against(self.original - self.actual)

    def against(self, errors: torch.Tensor) -> list[torch.Tensor]:
        """The mean of outer(error, input), as the shares of the two halves of the text."""
        halves = zip(*(values.tensor_split(2) for values in (errors, self.actual, self.weights)), strict=True)
        return [outer_sum(*half) / self.weights.sum().clamp(min=1e-30) for half in halves]


@dataclass
class _OriginalPass:
    """The original model's pass through a layer."""

    inputs: dict[Site, torch.Tensor]
    stream: list[torch.Tensor]
    """The residual stream at each norm."""
    multipliers: dict[Site, float]
    """For the sites that write into that stream."""


@dataclass
class SequentialQuantizer:
    """Serves several variants at once, as they share the original model's pass."""

    survey: Survey
    scratches: Sequence[Scratch]
    search: codec.Search
    workers: Workers
    _unreached: set[tuple[str, int]] = field(default_factory=set)

    def quantize_all(self) -> None:
        network = self.survey.network
        count = len(network.layers)
        self.workers.report("Calibrating", 0, count + 1)
        self._round_embedding_and_head()
        original = self.survey.embedded(network.weights)
        states = [self.survey.embedded(network.bind(scratch.tensors())) for scratch in self.scratches]
        for index in range(count):
            self.workers.report("Calibrating", index + 1, count + 1)
            original = self._layer(index, original, states)
        self.workers.report("Calibrating", count + 1, count + 1)
        if self._unreached:
            cause = f"{len(self._unreached)} matrices saw no token and go uncalibrated"
            warn("calibration-gap", "", cause, "more varied text would reach them")

    def _round_embedding_and_head(self) -> None:
        """The head is not corrected. That would chase shifts common to all logits, and spoil a tied embedding."""
        for name, covariance in self.survey.load(EMBEDDING_AND_HEAD).items():
            if not (scratches := [scratch for scratch in self.scratches if name in scratch.types]):
                continue
            hessian, table = InputCovariance(covariance), self.survey.network.tensors[name]
            for start, stop in slabs(table.row_count, table.columns, _SLAB_ROWS * table.columns):
                slab = torch.tensor(table.values(start, stop))
                for scratch in scratches:
                    self._round(scratch, name, start, slab, hessian)

    def _layer(self, index: int, hidden: torch.Tensor, states: list[torch.Tensor]) -> torch.Tensor:
        """Advances `states`, and returns the original model's."""
        network, found = self.survey.network, self.survey.load(index)
        gradients = {name: list(map(OutputCovariance, blocks)) for name, blocks in found.pop("outputs").items()}
        recorder = InputRecorder()
        samples: dict[Site, tuple[torch.Tensor, int]] = {}

        def multiply(site: Site, inputs: torch.Tensor) -> torch.Tensor:
            outputs = recorder(site, inputs)
            if stream and not site.is_expert:
                sample = outputs.flatten(0, -2)[: residuals.SAMPLE_TOKENS].float().clone()
                samples[site] = sample, len(stream) - 1
            return outputs

        with network.layer(index, network.weights) as run:
            sites = network.sites(index)
            with (
                residuals.watching_norms(network.layers[index]) as stream,
                MatmulInterceptor(sites, multiply, found["routing"]),
            ):
                hidden = run(hidden)
            stream.append(hidden.flatten(0, 1))
            original = _OriginalPass(
                {site: inputs for inputs, group in recorder.groups for site in group},
                stream,
                {
                    site: residuals.multiplier(sample, stream[at], stream[at + 1])
                    for site, (sample, at) in samples.items()
                },
            )
            for number, scratch in enumerate(self.scratches):
                with residuals.watching_norms(network.layers[index]) as own_stream:
                    quantizing = self._quantizing(scratch, original, own_stream, found, gradients)
                    with MatmulInterceptor(sites, quantizing, found["routing"]):
                        states[number] = run(states[number])
                for site in set(sites) - set(original.inputs):
                    self._round_unreached(scratch, site)
        return hidden

    def _quantizing(
        self,
        scratch: Scratch,
        original: _OriginalPass,
        stream: list[torch.Tensor],
        found: LayerStatistics,
        gradients: dict[str, list[OutputCovariance]],
    ) -> Multiply:
        latest: list[_Inputs] = []

        def multiply(site: Site, given: torch.Tensor) -> torch.Tensor:
            if not latest or latest[0].original is not original.inputs[site]:
                latest[:] = [
                    _Inputs(
                        original.inputs[site], in_compute_dtype(given).flatten(0, -2), found["token_weights"][site.key]
                    )
                ]
            inputs, weight, drift = latest[0], site.weight.clone(), None
            if multiplier := original.multipliers.get(site):
                drift = inputs.against((original.stream[len(stream) - 1] - stream[-1]) / multiplier)
            for name, expert, outputs in (part for part in site.parts if part.name in scratch.types):
                own_drift = drift and [half[outputs] for half in drift]
                target = self._corrected(scratch, name, weight[outputs], inputs, own_drift)
                first = expert * len(outputs)
                blocks = self._round(scratch, name, first, target, inputs.hessian, gradients.get(name, ()))
                weight[outputs] = torch.from_numpy(codec.decode(blocks, scratch.types[name])).to(weight.device)
            return functional.linear(inputs.actual, in_compute_dtype(weight)).view(*given.shape[:-1], -1)

        return multiply

    @staticmethod
    def _corrected(
        scratch: Scratch, name: str, weight: torch.Tensor, inputs: _Inputs, drift: list[torch.Tensor] | None
    ) -> torch.Tensor:
        halves = [(in_compute_dtype(weight) @ in_compute_dtype(half)).float() for half in inputs.input_error]
        halves = list(map(torch.add, halves, drift)) if drift else halves
        return weight + inputs.hessian.correction(halves, feedback.group_size(scratch.types[name]))

    def _round(
        self,
        scratch: Scratch,
        name: str,
        first: int,
        target: torch.Tensor,
        hessian: InputCovariance,
        outputs: Sequence[OutputCovariance] = (),
    ) -> Bytes:
        search, threads = self.search, self.workers.count
        try:
            blocks = quantize(target, scratch.types[name], hessian, outputs, search, threads)
        except WeightError as error:
            raise WeightError(first + error.row, error.cause, name) from None
        scratch.write(name, first, blocks)
        return blocks

    def _round_unreached(self, scratch: Scratch, site: Site) -> None:
        for name, expert, outputs in (part for part in site.parts if part.name in scratch.types):
            self._unreached.add((name, expert))
            uniform = InputCovariance(torch.eye(site.weight.shape[1]))
            self._round(scratch, name, expert * len(outputs), site.weight[outputs], uniform)
