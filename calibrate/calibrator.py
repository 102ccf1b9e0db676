"""Calibration from end to end: one survey of the model, then every variant that was asked for."""

from collections.abc import Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import replace
from pathlib import Path

import numpy as np

from ..convert.loading import Loaded
from ..formats.metadata import Metadata
from ..formats.model import Model
from ..formats.output import check_free_space
from ..formats.tensors import constant
from ..quant.codec import NEEDS_IMPORTANCE, Search
from ..quant.errors import warn
from ..quant.threads import Progress
from ..recipes.budget import Sensitivity
from ..recipes.variant import Variant
from ..run.network import open_network
from ..run.products import compute_dtype
from ..run.request import Request
from ..run.text import Text
from ..write.cluster import connected
from ..write.pipeline import Writers
from .effort import CalibrationCost, Effort
from .estimate import Estimate
from .rounders import Cluster, Rounder
from .scratch import Scratch, rounded_in
from .sequence import SequentialQuantizer
from .survey import Survey
from .workspace import temporary_workspace, workspace_at


@contextmanager
def calibrating(
    loaded: Loaded,
    request: Request,
    effort: Effort,
    search: Search,
    writers: Writers,
    folder: Path | None,
    resume: bool,
) -> Iterator["Calibrator"]:
    """The variants that it returns must be written within the context. A dry run has no `folder`."""
    network, tokens = open_network(loaded, request)
    with ExitStack() as stack:
        on_ray = folder and writers.executor == "ray"
        cluster = Cluster(stack.enter_context(connected(writers.count))) if on_ray else None
        workspace = stack.enter_context(workspace_at(folder, resume) if folder else temporary_workspace())
        workspace.depend_on("model", loaded.model.tensors, loaded.checkpoint.config)
        workspace.depend_on("text", tokens.numpy().tobytes(), *tokens.shape)
        workspace.depend_on("options", effort, search)
        arithmetic = network.device.type, str(compute_dtype(network.device))
        workspace.depend_on("device, or in whether that multiplies in bfloat16", *arithmetic)
        rounder = Rounder(search, effort == "quick", writers.count, cluster)
        yield Calibrator(loaded.model, request.text, Survey(network, tokens, workspace), rounder, writers.report)


class Calibrator:
    def __init__(self, model: Model, text: Text, survey: Survey, rounder: Rounder, progress: Progress) -> None:
        self._model, self._text, self._survey, self._rounder, self._progress = model, text, survey, rounder, progress
        self._workspace = survey.workspace
        self._measured = False

    @property
    def provenance(self) -> Metadata:
        chunks, context = self._survey.tokens.shape
        return {
            "quantize.calibration.method": "error feedback",
            "quantize.calibration.search": self._rounder.search,
            "quantize.calibration.effort": "quick" if self._rounder.quick else "full",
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
        self._workspace.begin()
        self._survey.run(self._rounder, self._progress, backwards=True, with_sensitivities=True)
        return self._survey.sensitivities()

    def quantize(self, variants: Sequence[Variant]) -> list[Variant]:
        """The variants, with their matrices already in the types chosen for them."""
        self._workspace.depend_on("types", [[(n, t.name) for n, t in rounded_in(v).items()] for v in variants])
        self._workspace.begin()
        scratches = [Scratch(variant, self._workspace.kept / f"blocks-{n}") for n, variant in enumerate(variants)]
        if wanted := [scratch for scratch in scratches if scratch.types]:
            if not self._measured:
                backwards = not self._rounder.quick
                self._survey.run(self._rounder, self._progress, backwards=backwards, with_sensitivities=False)
            SequentialQuantizer(self._survey, wanted, self._rounder).quantize_all(self._progress)
        if missed := sorted({name for scratch in scratches for name in scratch.missed}):
            cause = f"{len(missed)} tensors, such as {missed[0]!r}, are not used as linear layers and go uncalibrated"
            warn("calibration-gap", "", cause)
        return list(map(_finished, scratches))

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
