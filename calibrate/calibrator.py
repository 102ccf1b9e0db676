"""Calibration from end to end: one survey of the model, then every variant that was asked for."""

from collections.abc import Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import replace

import numpy as np

from ..convert.loading import Loaded
from ..formats.metadata import Metadata
from ..formats.output import check_free_space
from ..formats.tensors import constant
from ..quant.codec import NEEDS_IMPORTANCE, Search
from ..quant.errors import warn
from ..recipes.budget import Sensitivity
from ..recipes.variant import Variant
from ..run.network import open_network
from ..run.products import compute_dtype
from ..run.request import Request
from ..write.cluster import connected
from ..write.pipeline import Writers
from .effort import CalibrationCost, Effort
from .estimate import Estimate
from .rounders import Rounder
from .scratch import Scratch, rounded_in
from .sequence import SequentialQuantizer
from .survey import Survey
from .workspace import Workspace


class Calibrator:
    """`workspace` must outlive the writing of the variants that it returns."""

    def __init__(
        self, loaded: Loaded, request: Request, effort: Effort, search: Search, workspace: Workspace, writers: Writers
    ) -> None:
        network, tokens = open_network(loaded, request)
        self._survey = Survey(network, tokens, workspace)
        self._text, self._effort, self._workspace, self._writers = request.text, effort, workspace, writers
        self._rounder = Rounder(search, effort == "quick", writers.count)
        self._model, self._measured = loaded.model, False
        workspace.depend_on("model", loaded.model.tensors, loaded.checkpoint.config)
        workspace.depend_on("text", tokens.numpy().tobytes(), *tokens.shape)
        workspace.depend_on("options", effort, search, network.device.type, str(compute_dtype(network.device)))

    @property
    def provenance(self) -> Metadata:
        chunks, context = self._survey.tokens.shape
        return {
            "quantize.calibration.method": "error feedback",
            "quantize.calibration.search": self._rounder.search,
            "quantize.calibration.effort": self._effort,
            "quantize.calibration.text": ", ".join(self._text.filenames),
            "quantize.calibration.chunks": chunks,
            "quantize.calibration.context": context,
        }

    def cost(self, variants: Sequence[Variant]) -> CalibrationCost:
        """Of the whole calibration, with any survey that `sensitivities` has made already."""
        estimate = self._estimate(variants)
        return CalibrationCost(estimate.memory, estimate.disk, estimate.seconds())

    def disk_needed(self, variants: Sequence[Variant]) -> int:
        """The most bytes that `quantize` will add to the workspace."""
        return max(0, self._estimate(variants).disk - self._workspace.bytes_held)

    def sensitivities(self) -> Mapping[str, Sensitivity]:
        """These need the backward pass, whatever the effort."""
        self._measured = True
        check_free_space(self._workspace.folder.parent, self.disk_needed([]), "calibration's scratch folder")
        self._survey.run(self._rounder, self._writers.report, backwards=True, with_sensitivities=True)
        return self._survey.sensitivities()

    def quantize(self, variants: Sequence[Variant]) -> list[Variant]:
        """The variants, with their matrices already in the types chosen for them."""
        self._workspace.depend_on("types", [[(n, t.name) for n, t in rounded_in(v).items()] for v in variants])
        scratches = [Scratch(variant, self._workspace.kept / f"blocks-{n}") for n, variant in enumerate(variants)]
        if wanted := [scratch for scratch in scratches if scratch.types]:
            with self._rounding() as rounder:
                if not self._measured:
                    backwards = self._effort == "full"
                    self._survey.run(rounder, self._writers.report, backwards=backwards, with_sensitivities=False)
                SequentialQuantizer(self._survey, wanted, rounder).quantize_all(self._writers.report)
        if missed := sorted({name for scratch in scratches for name in scratch.missed}):
            cause = f"{len(missed)} tensors, such as {missed[0]!r}, are not used as linear layers and go uncalibrated"
            warn("calibration-gap", "", cause)
        return list(map(_finished, scratches))

    @contextmanager
    def _rounding(self) -> Iterator[Rounder]:
        with ExitStack() as stack:
            on_ray = self._writers.executor == "ray"
            yield replace(self._rounder, ray=stack.enter_context(connected(self._writers.count)) if on_ray else None)

    def _estimate(self, variants: Sequence[Variant]) -> Estimate:
        types = [each for each in map(rounded_in, variants) if each]
        return Estimate(self._survey.network, self._model, self._survey.batches, types, self._rounder, self._measured)


def _finished(scratch: Scratch) -> Variant:
    variant = scratch.variant
    uniform = {
        name: constant(np.ones((1, variant.model.tensors[name].columns)))
        for name in scratch.missed
        if scratch.types[name] in NEEDS_IMPORTANCE
    }
    model = replace(variant.model, tensors=scratch.tensors())
    return replace(variant, model=model, importance={**uniform, **variant.importance})
