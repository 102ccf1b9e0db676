"""The part that every command which writes models shares: from an opened source and its recipes to files."""

from collections.abc import Mapping, Sequence
from contextlib import ExitStack
from dataclasses import dataclass, field, replace
from functools import partial
from itertools import chain
from pathlib import Path
from typing import TYPE_CHECKING, NamedTuple, Protocol

from .analyze import memory
from .architectures import projectors
from .calibrate.effort import CalibrationCost, Effort
from .convert.source import Component
from .formats.containers import read_model
from .formats.gguf.naming import file_stem
from .formats.model import Model
from .formats.sources import ByteSource, FileSource
from .quant.errors import GGUFSmithError, note
from .recipes.apply import Application
from .recipes.by_format import BY_FORMAT
from .recipes.recipe import Measure, Recipe, SizeTarget
from .recipes.variant import Variant
from .results import Output, Result, output_of
from .write.destination import Destination
from .write.guards import check_destinations
from .write.pipeline import Writers, write_outputs
from .write.plan import PlannedFile

if TYPE_CHECKING:
    from .calibrate.calibrator import Calibrator
    from .convert.loading import Loaded
    from .run.request import Request


class Opened(Protocol):
    """A source with no tensor read yet: `Loaded`, or a model file that needed no family."""

    @property
    def components(self) -> Mapping[Component, Model]: ...

    @property
    def inputs(self) -> Sequence[ByteSource]: ...

    @property
    def size(self) -> int: ...


class Calibration(NamedTuple):
    loaded: "Loaded"
    request: "Request"
    effort: Effort


def write_model(
    source: Opened,
    recipe: Recipe | None,
    projector_recipe: Recipe | None,
    destination: Destination,
    writers: Writers,
    calibration: Calibration | None = None,
    *,
    original: Model | None,
    dry_run: bool,
) -> Result:
    """Writes each component that the source has and that has a recipe, in one pass.

    `original` is the file that the source was read from, before any adapter was merged, or None for a checkpoint.
    """
    text, projector = source.components.get("text"), source.components.get("projector")
    job = _Job([*source.inputs, *(calibration.request.text.files if calibration else ())], original, writers, dry_run)
    with ExitStack() as stack:
        if projector and projector_recipe:
            place = destination.for_projector(alone=not (text and recipe))
            job.add(job.apply(projector_recipe, projector), place, "projector")
        if text and recipe:
            application, calibrator = job.apply(recipe, text, calibrated=bool(calibration)), None
            if calibration:
                from .calibrate.calibrator import calibrating

                folder = None if dry_run else _scratch_folder(recipe, destination, text)
                run = calibrating(*calibration, recipe.search, writers, folder, bool(destination.resume))
                calibrator = stack.enter_context(run)
                # Copying the rounded blocks is quick, so a resumed run does all of it again.
                destination = replace(destination, resume=None)
            job.add(application, destination, "text", calibrator)
        outputs = job.finish(destination)
    return Result(outputs, source.size, written=not dry_run, calibration=job.calibration)


@dataclass
class _Job:
    """Gathers the outputs of one call, and writes them in one pass."""

    inputs: list[ByteSource]
    """All that no output may replace."""
    original: Model | None
    writers: Writers
    dry_run: bool
    calibration: CalibrationCost | None = None
    """What calibration would take, in a dry run."""
    _outputs: list[Output] = field(default_factory=list)
    _plans: list[list[PlannedFile]] = field(default_factory=list)
    _projector: Variant | None = None
    """It runs beside the text model, and so shares its memory."""

    def apply(self, recipe: Recipe, model: Model, *, calibrated: bool = False) -> Application:
        application = Application(recipe, model, self.original, calibrated=calibrated, dry_run=self.dry_run)
        self.inputs += application.inputs
        if recipe.metadata and not recipe.pruned_layers:
            from .analyze.edit_mistakes import warn_of_changes  # with all the checks, which few jobs need

            warn_of_changes(model, replace(model, metadata={**model.metadata, **recipe.metadata}))
        return application

    def add(
        self,
        application: Application,
        destination: Destination,
        component: Component,
        calibrator: "Calibrator | None" = None,
    ) -> None:
        recipe = application.recipe
        variants = application.variants(partial(self._size, destination), self.writers, calibrator)
        plans = list(map(destination.plan, variants, variants.values()))
        fits = {target.label: target for target in recipe.size_targets if target.measure is Measure.MEMORY}
        if fits and self._projector:  # whose output is the first
            self._outputs[0] = replace(self._outputs[0], memory=_memory(next(iter(fits.values())), self._projector))
        for (label, variant), files in zip(variants.items(), plans, strict=True):
            output = output_of(label, files, component)
            self._outputs.append(replace(output, memory=_memory(fits[label], variant)) if label in fits else output)
            _note_fallbacks(output)
            if destination.stem:
                _refuse_replacing_other_component(output)
            if self.original:
                _note_growth(output, variant.model if recipe.pruned_layers else self.original)
        plain = list(variants.values())
        if calibrator and self.dry_run:
            self.calibration = calibrator.cost(plain)
        elif calibrator:
            # Before the long run.
            check_destinations([*chain(*self._plans, *plans)], self.inputs, calibrator.disk_needed(plain))
            plans = list(map(destination.plan, variants, calibrator.quantize(plain)))
        self._plans += plans
        if component == "projector":
            self._projector = plain[0]

    def finish(self, destination: Destination) -> tuple[Output, ...]:
        """The text model's outputs come first."""
        if not self.dry_run:
            write_outputs(self._plans, self.inputs, self.writers, destination.resume)
        return tuple(sorted(self._outputs, key=lambda output: output.component != "text"))

    def _size(self, destination: Destination, target: SizeTarget, variant: Variant) -> int:
        if target.measure is Measure.MEMORY:
            return sum(_memory(target, each).needed for each in (variant, self._projector) if each)
        return destination.size_on_disk(variant)


def _memory(target: SizeTarget, variant: Variant) -> memory.Memory:
    types = {name: choice.type for name, choice in variant.choices.items()}
    estimate = memory.estimate(variant.model, target.context or memory.usual_context(variant.model), types)
    if estimate.guessed and variant.model.architecture != projectors.ARCHITECTURE:
        cause = f"ggufsmith has no full record of {variant.model.architecture!r}, so the size of its cache is a guess"
        note("runtime-differs", target.flag, cause, "leave some room")
    return estimate


def _scratch_folder(recipe: Recipe, destination: Destination, model: Model) -> Path:
    """On the output's disk, as it is as large. It is named after the first output, so that --resume finds it."""
    labels = [*(mix.name for mix in recipe.mixes), *(target.label for target in recipe.size_targets)]
    label = labels[0] if labels else BY_FORMAT["gguf"].default_type if recipe.like is None else "like"
    return destination.folder / f"{destination.filename or file_stem(model.metadata, label)}.calibration.partial"


def _refuse_replacing_other_component(output: Output) -> None:
    """A model and its projector share a folder, and llama-quantize's default name is the same for both."""
    try:
        older = read_model(FileSource.open(output.path))
    except (GGUFSmithError, OSError):
        return
    if (was_projector := older.architecture == projectors.ARCHITECTURE) != (output.component == "projector"):
        cause = f"it holds a {'projector' if was_projector else 'text model'}, which would be lost"
        raise GGUFSmithError.of("bad-output", output.path, cause, "name an output")


def _note_fallbacks(output: Output) -> None:
    if types := [tensor.type for tensor in output.tensors if tensor.fell_back]:
        note(
            "type-fallback",
            output.path,
            f"{len(types)} of {len(output.tensors)} tensors have rows that do not fit their type in {output.type} and "
            f"get a fallback type ({', '.join(sorted(set(types)))}), which makes {output.bits_per_weight:.2f} bits "
            "per weight",
        )


def _note_growth(output: Output, source: Model) -> None:
    before = sum(tensor.nbytes for tensor in source.tensors.values())
    if (after := sum(tensor.nbytes for tensor in output.tensors)) > before:
        cause = f"in {output.type} its weights take {after / before - 1:.1%} more than in the source, and are no better"
        note("larger-output", output.path, cause, "for more precision, start from a file that has it")
