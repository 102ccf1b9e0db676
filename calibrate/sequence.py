"""Quantizes the matrices in the order in which the model uses them.

Two sets of hidden states pass through each layer: the original model's, then the quantized one's. When the second
reaches a matrix, all before it is quantized already. The matrix is moved toward giving the original's outputs from
the inputs that it will really get, is rounded, and the layer goes on with the result.

Beside what the survey left, the store holds:

    quantized, LAYER, VARIANT, BATCH    a variant's input to that layer
    rounded, LAYER                      the tensors that each variant has so far, and the matrices that saw no token
"""

from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from functools import partial

import torch

from ..formats.slabs import slabs
from ..quant.errors import warn
from ..quant.threads import Progress
from ..run.experts import Experts
from ..run.hollow import Group, HollowLayer
from ..run.network import EMBEDDING
from ..run.products import Routing, Site, in_compute_dtype
from .backward import Key, Record, Statistics
from .correction import Original, Regression, Target
from .expert_rounding import ExpertRounding
from .matrices import Matrices, rows_of
from .replay import Reached, Replay
from .residuals import Stream, stream_weights
from .rounders import Rounder
from .rounding import InputCovariance, OutputCovariance
from .scratch import Scratch
from .survey import Survey
from .workspace import Steps

_SLAB_ROWS = 8192


@dataclass
class SequentialQuantizer:
    """Serves several variants at once, as they share the original model's pass."""

    survey: Survey
    scratches: Sequence[Scratch]
    rounder: Rounder

    def quantize_all(self, progress: Progress) -> None:
        layers = range(len(self.survey.network.layers))
        steps: Steps = {"round ends": self._round_embedding_and_head}
        steps |= {f"round {index}": partial(self._round_layer, index) for index in layers}
        self.survey.workspace.run(steps, partial(progress, "Calibrating"))
        unreached: set[Key] = set()
        for written, idle in (self.survey.kept["rounded", step] for step in ("ends", *layers)):
            unreached.update(idle)
            for scratch, names in zip(self.scratches, written, strict=True):
                scratch.written.update(names)
        if unreached:
            cause = f"{len(unreached)} matrices saw no token and go uncalibrated"
            warn("calibration-gap", "", cause, "more varied text would reach them")

    def _round_embedding_and_head(self) -> None:
        """The head is not corrected. That would chase shifts common to all logits, and spoil a tied embedding."""
        survey, network = self.survey, self.survey.network
        for name in dict.fromkeys((EMBEDDING, network.head_name)):
            if not (scratches := [scratch for scratch in self.scratches if name in scratch.types]):
                continue
            hessian, table = InputCovariance(survey.kept["covariance", name]), network.tensors[name]
            for start, stop in slabs(table.row_count, table.columns, _SLAB_ROWS * table.columns):
                slab = Target(name, start, torch.from_numpy(table.values(start, stop)), hessian)
                for scratch in scratches:
                    self.rounder.round([slab], {}, scratch)
        for number, scratch in enumerate(self.scratches):
            survey.embed(network.bind(scratch.tensors()), "quantized", 0, number)
        self._note_rounded("ends", [])

    def _round_layer(self, index: int) -> list[str]:
        with self.survey.network.hollow_layer(index) as hollow:
            layer, unreached = _Layer(self.survey, index, hollow, self.rounder), []
            layer.run_original()
            for number, scratch in enumerate(self.scratches):
                unreached += _VariantPass(layer, number, scratch).run()
        self._note_rounded(index, unreached)
        return [f"{kind}-{index}-*" for kind in ("original", "record", "quantized")] + [f"statistics-{index}"]

    def _note_rounded(self, step: object, unreached: list[Key]) -> None:
        self.survey.kept["rounded", step] = [sorted(scratch.written) for scratch in self.scratches], unreached


class _Layer:
    """What the variants share of one layer."""

    def __init__(self, survey: Survey, index: int, hollow: HollowLayer, rounder: Rounder) -> None:
        self.survey, self.index, self.hollow, self.rounder = survey, index, hollow, rounder
        self.source = rows_of(survey.network.tensors)
        self.multipliers: dict[Key, float] = survey.kept["multipliers", index]
        self.found = Statistics(token_weights={}, samples={}, outputs={})
        if ("statistics", index) in survey.kept:
            self.found = survey.kept["statistics", index]
        outputs = self.found["outputs"]
        self.gradients = {name: list(map(OutputCovariance, outputs.pop(name))) for name in list(outputs)}

    def record(self, batch: int) -> Record:
        record: Record = self.survey.kept.mapped(("record", self.index, batch))
        return record

    def run_original(self) -> None:
        """Stores the original model's input to each step, and for some the residual stream."""
        matrices = Matrices(self.source, self.survey.temporary)
        steps = [step for step in self.hollow.steps if isinstance(step, tuple) or not self.rounder.quick]
        for batch in range(len(self.survey.batches) if steps else 0):
            with suppress(Reached), Stream(self.hollow.module) as stream:
                self._run_original_to(steps[-1], batch, matrices, stream)

    def _run_original_to(self, last: Group | Experts, batch: int, matrices: Matrices, stream: Stream) -> None:
        store, record = self.survey.temporary, self.record(batch)
        groups = {step[0]: step for step in self.hollow.steps if isinstance(step, tuple)}

        def multiply(site: Site, inputs: torch.Tensor) -> torch.Tensor:
            if group := groups.get(site):
                drifts = any(each.key in self.multipliers for each in group)
                store["original", *site.key, batch] = inputs.flatten(0, -2), stream.states[-1] if drifts else None
                if group is last:
                    raise Reached
            return matrices.multiply(site, inputs)

        def mix(experts: Experts, inputs: torch.Tensor, *_: torch.Tensor) -> torch.Tensor:
            if not self.rounder.quick:
                store["original", experts.name, batch] = in_compute_dtype(inputs)
            if experts is last:
                raise Reached
            return record["experts"][experts.name][1].float()

        self.hollow.run(self.survey.kept["original", self.index, batch], multiply, mix, Routing(record["routing"]))


@dataclass
class _VariantPass:
    """One variant's way through one layer."""

    layer: _Layer
    number: int
    scratch: Scratch
    _rounded: dict[Experts, ExpertRounding] = field(default_factory=dict)

    def run(self) -> list[Key]:
        """Returns the matrices that no token reached."""
        layer, survey = self.layer, self.layer.survey
        self._replay = Replay(layer.hollow, survey.temporary)
        for at, step in enumerate(layer.hollow.steps):
            if isinstance(step, Experts):
                self._round_experts(at, step)
            else:
                self._round_group(at, step)
        for batch, (hidden, *_) in enumerate(self._runs(len(layer.hollow.steps))):
            survey.kept["quantized", layer.index + 1, self.number, batch] = hidden
        return [key for rounding in self._rounded.values() for key in rounding.unreached]

    def _round_group(self, at: int, group: Group) -> None:
        layer, survey, key = self.layer, self.layer.survey, group[0].key
        regression, done = Regression(group, layer.source, survey.tokens.numel()), 0
        for batch, (inputs, *stream) in enumerate(self._runs(at)):
            original, original_stream = survey.temporary["original", *key, batch]
            drift = {
                site: in_compute_dtype((original_stream - stream[0]).div_(layer.multipliers[site.key]))
                for site in group
                if site.key in layer.multipliers
            }
            if key in layer.found["token_weights"]:
                own = layer.found["token_weights"][key][done:][: len(inputs)]
            else:
                own = stream_weights(original_stream) if drift else torch.ones(len(inputs), device=inputs.device)
            regression.add(inputs, own, Original(original, drift), min(1, max(0, len(survey.batches) / 2 - batch)))
            done += len(inputs)
        layer.rounder.round(regression.targets(self.scratch.types), layer.gradients, self.scratch)

    def _round_experts(self, at: int, experts: Experts) -> None:
        layer, store, routed = self.layer, self.layer.survey.temporary, []
        for batch, (inputs, chosen, gates) in enumerate(self._runs(at)):
            store["actual", experts.name, batch] = in_compute_dtype(inputs)
            routed.append((chosen.clone(), gates))
        self._rounded[experts] = rounding = ExpertRounding(experts, routed, store, layer.source, self.scratch)
        layer.rounder.side_by_side(lambda _, e, share: rounding.round(e, layer.found, layer.gradients, share), experts)

    def _runs(self, at: int) -> Iterator[tuple[torch.Tensor, ...]]:
        """For each micro-batch, what the step with this number is given; or, past the last, the layer's output.

        A group is given its inputs and any residual stream; experts their inputs, choices and routing weights.
        """
        matrices = Matrices(self.scratch.values, self.layer.survey.temporary)
        return (self._run(at, batch, matrices) for batch in range(len(self.layer.survey.batches)))

    def _run(self, at: int, batch: int, matrices: Matrices) -> tuple[torch.Tensor, ...]:
        layer, hollow, record = self.layer, self.layer.hollow, self.layer.record(batch)
        step = hollow.steps[at] if at < len(hollow.steps) else ()

        def multiply(site: Site, inputs: torch.Tensor) -> torch.Tensor:
            if isinstance(step, tuple) and site in step:
                raise Reached(inputs.flatten(0, -2), *stream.states[-1:])
            return matrices.multiply(site, inputs)

        def mix(experts: Experts, inputs: torch.Tensor, _: torch.Tensor, gates: torch.Tensor) -> torch.Tensor:
            chosen = record["experts"][experts.name][0]
            if experts is step:
                raise Reached(inputs, chosen, gates)
            return self._rounded[experts].output(batch, chosen, gates)

        hidden, routing = layer.survey.kept["quantized", layer.index, self.number, batch], Routing(record["routing"])
        with Stream(hollow.module) as stream, self._replay.before(at, batch, routing):
            try:
                return (hollow.run(hidden, multiply, mix, routing),)
            except Reached as reached:
                return reached.args
