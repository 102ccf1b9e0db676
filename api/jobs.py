"""The part that `convert` and `quantize` share: from their arguments to a recipe, and from a recipe to files."""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, field, replace
from itertools import chain, starmap
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np

from .arguments import Size, listed, size_in_bytes
from .calibrate.effort import CalibrationCost
from .convert.source import Component
from .formats.locations import StrPath
from .formats.metadata import Value
from .formats.model import Model
from .formats.sources import ByteSource
from .quant.codec import Search
from .quant.errors import OptionError, note
from .quant.types import TensorType
from .recipes import type_patterns
from .recipes.apply import Application
from .recipes.mixes import parse_mix
from .recipes.recipe import COPY, ImatrixChoice, Overrides, Recipe, SizeTarget
from .recipes.variant import Variant
from .results import Output, output_of
from .write.destination import Destination
from .write.guards import check_destinations
from .write.pipeline import Writers, write_outputs
from .write.plan import PlannedFile

if TYPE_CHECKING:
    from .calibrate.calibrator import Calibrator

_STORED_DTYPES = {"bool", "float32", "float64", *(f"{sign}int{bits}" for sign in ("", "u") for bits in (8, 16, 32, 64))}


def recipe_of(
    *,
    type: str | int | Sequence[str | int] | None,
    target_size: Size | Sequence[Size] | None,
    target_bpw: float | Sequence[float] | None,
    search: Search,
    imatrix: StrPath | Sequence[StrPath] | None,
    include_weights: str | Sequence[str],
    exclude_weights: str | Sequence[str],
    pure: bool,
    leave_output_tensor: bool,
    output_tensor_type: str | None,
    token_embedding_type: str | None,
    tensor_types: Mapping[str, str] | None,
    tensor_type_file: StrPath | Sequence[StrPath],
    prune_layers: int | Collection[int],
    override_kv: Mapping[str, Value] | None,
    **_: object,
) -> Recipe:
    """Takes a public function's arguments, so that each option of a recipe is read in this one place."""
    types: list[str] = [str(name) for name in listed(type)]
    targets = [SizeTarget(size_in_bytes(size), per_weight=False) for size in listed(target_size)]
    targets += [SizeTarget(bits, per_weight=True) for bits in listed(target_bpw)]
    patterns = list(starmap(type_patterns.compile_rule, (tensor_types or {}).items()))
    patterns += chain(*(type_patterns.read_rules(Path(file)) for file in listed(tensor_type_file)))
    ends = (None if name is None else TensorType.parse(name) for name in (output_tensor_type, token_embedding_type))
    return Recipe(
        mixes=tuple(dict.fromkeys(parse_mix(name) for name in types if name.upper() != COPY)),
        size_targets=tuple(dict.fromkeys(targets)),
        copy=any(name.upper() == COPY for name in types),
        overrides=Overrides(pure, leave_output_tensor, next(ends), next(ends), tuple(patterns)),
        imatrix=ImatrixChoice(listed(imatrix), listed(include_weights), listed(exclude_weights)),
        search=search,
        pruned_layers=frozenset(listed(prune_layers)),
        metadata=_storable(override_kv or {}),
        rule_files=listed(tensor_type_file),
    )


def destination_of(
    recipe: Recipe,
    *,
    output: StrPath | None,
    split_max_size: Size | None,
    resume: bool,
    keep_split: bool = False,
    **_: object,
) -> Destination:
    shard_size = None if split_max_size is None else size_in_bytes(split_max_size)
    unplaced = Destination(
        pruned=bool(recipe.pruned_layers), shard_size=shard_size, keep_split=keep_split, resume=resume
    )
    return unplaced.at(output, several=recipe.output_count > 1)


@dataclass
class Job:
    """Gathers the outputs of one call, and writes them in one pass."""

    inputs: list[ByteSource]
    """All that no output may replace."""
    writers: Writers
    dry_run: bool
    outputs: list[Output] = field(default_factory=list)
    calibration: CalibrationCost | None = None
    """What calibration would take, in a dry run."""
    _plans: list[list[PlannedFile]] = field(default_factory=list)

    def apply(self, recipe: Recipe, model: Model, *, converted: bool = True, calibrated: bool = False) -> Application:
        application = Application(recipe, model, converted=converted, calibrated=calibrated, dry_run=self.dry_run)
        self.inputs += application.inputs
        if recipe.metadata and not recipe.pruned_layers:
            from .analyze.edit_mistakes import warn_of_changes  # with all the checks, which few jobs need

            warn_of_changes(model, replace(model, metadata={**model.metadata, **recipe.metadata}))
        return application

    def add(
        self,
        application: Application,
        destination: Destination,
        component: Component = "text",
        calibrator: "Calibrator | None" = None,
    ) -> None:
        variants = application.variants(destination.size_on_disk, self.writers, calibrator)
        plans = list(starmap(destination.plan, variants.items()))
        for label, files in zip(variants, plans, strict=True):
            self.outputs.append(output := output_of(label, files, component))
            _note_fallbacks(output)
        if calibrator and self.dry_run:
            self.calibration = calibrator.cost(list(variants.values()))
        elif calibrator:
            plans = self._calibrated(variants, destination, calibrator, [*chain(*self._plans, *plans)])
        self._plans += plans

    def finish(self, destination: Destination) -> tuple[Output, ...]:
        """The text model's outputs come first."""
        if not self.dry_run:
            write_outputs(self._plans, self.inputs, self.writers, destination.resume)
        return tuple(sorted(self.outputs, key=lambda output: output.component != "text"))

    def _calibrated(
        self, variants: dict[str, Variant], destination: Destination, calibrator: "Calibrator", files: list[PlannedFile]
    ) -> list[list[PlannedFile]]:
        plain = list(variants.values())
        check_destinations(files, self.inputs, calibrator.disk_needed(plain))  # before the long run
        return list(map(destination.plan, variants, calibrator.quantize(plain)))


def _note_fallbacks(output: Output) -> None:
    if types := [tensor.type for tensor in output.tensors if tensor.fell_back]:
        note(
            "type-fallback",
            output.path,
            f"{len(types)} of {len(output.tensors)} tensors have rows that do not fit their type in {output.type} and "
            f"get a fallback type ({', '.join(sorted(set(types)))}), which makes {output.bits_per_weight:.2f} bits "
            "per weight",
        )


def _storable(overrides: Mapping[str, Value]) -> dict[str, Value]:
    for key, value in overrides.items():
        is_texts = isinstance(value, list) and all(isinstance(item, str) for item in value)
        is_numpy = isinstance(value, np.generic | np.ndarray) and value.dtype.name in _STORED_DTYPES
        if not (is_texts or is_numpy or isinstance(value, str | int | float | tuple)):
            cause = f"{key!r} must be a string, a number, True or False, not {value!r:.80}"
            raise OptionError.of("bad-option", "override_kv", cause)
    return dict(overrides)
