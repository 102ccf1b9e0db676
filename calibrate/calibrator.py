"""Calibration from end to end: one survey of the model, then every variant that was asked for."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from pathlib import Path

import numpy as np

from ..convert.loading import Loaded
from ..formats.metadata import Metadata
from ..formats.output import check_free_space
from ..formats.tensors import constant
from ..quant.codec import NEEDS_IMPORTANCE, Search
from ..quant.errors import warn
from ..quant.threads import Workers
from ..recipes.budget import Sensitivity
from ..recipes.variant import Variant
from ..run.network import open_network
from ..run.request import Request
from .scratch import Scratch, rounded_in
from .sequence import SequentialQuantizer
from .survey import Survey


class Calibrator:
    """Keeps its work in `folder`, which must outlive the writing of the variants that it returns."""

    def __init__(self, loaded: Loaded, request: Request, folder: Path, search: Search, workers: Workers) -> None:
        self._survey = Survey(*open_network(loaded, request), folder)
        self._text, self._search, self._workers = request.text, search, workers
        self._surveyed = False

    @property
    def provenance(self) -> Metadata:
        chunks, context = self._survey.tokens.shape
        return {
            "quantize.calibration.method": "error feedback",
            "quantize.calibration.search": self._search,
            "quantize.calibration.text": ", ".join(self._text.filenames),
            "quantize.calibration.chunks": chunks,
            "quantize.calibration.context": context,
        }

    def disk_needed(self, variants: Sequence[Variant]) -> int:
        """The most bytes that `quantize` will add to the folder."""
        blocks = sum(
            type.nbytes(variant.model.tensors[name].size)
            for variant in variants
            for name, type in rounded_in(variant).items()
        )
        return blocks + (0 if self._surveyed or not blocks else self._survey.disk_needed)

    def sensitivities(self) -> Mapping[str, Sensitivity]:
        check_free_space(self._survey.folder.parent, self._survey.disk_needed, "calibration's scratch folder")
        self._survey.run(self._workers.report, with_sensitivities=True)
        self._surveyed = True
        return self._survey.sensitivities

    def quantize(self, variants: Sequence[Variant]) -> list[Variant]:
        """The variants, with their matrices already in the types chosen for them."""
        scratches = [Scratch(variant, self._survey.folder / f"{n}.blocks") for n, variant in enumerate(variants)]
        if wanted := [scratch for scratch in scratches if scratch.types]:
            if not self._surveyed:
                self._survey.run(self._workers.report, with_sensitivities=False)
            SequentialQuantizer(self._survey, wanted, self._search, self._workers).quantize_all()
        if missed := sorted({name for scratch in scratches for name in scratch.missed}):
            cause = f"{len(missed)} tensors, such as {missed[0]!r}, are not used as linear layers and go uncalibrated"
            warn("calibration-gap", "", cause)
        return list(map(_finished, scratches))


def _finished(scratch: Scratch) -> Variant:
    variant = scratch.variant
    uniform = {
        name: constant(np.ones((1, variant.model.tensors[name].columns)))
        for name in scratch.missed
        if scratch.types[name] in NEEDS_IMPORTANCE
    }
    model = replace(variant.model, tensors=scratch.tensors())
    return replace(variant, model=model, importance={**uniform, **variant.importance})
