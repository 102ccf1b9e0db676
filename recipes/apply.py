"""Applies a recipe to a model, which gives one variant for each mix and size target."""

from collections.abc import Callable, Mapping
from dataclasses import astuple, replace
from pathlib import Path
from typing import Protocol

from ..architectures.roles import file_order
from ..formats import imatrix
from ..formats.locations import open_file
from ..formats.metadata import Metadata
from ..formats.model import Model
from ..formats.sources import ByteSource, FileSource
from ..quant.errors import UnsupportedError, note, warn
from ..quant.threads import Workers
from . import budget, importance, pruning, sizing, type_patterns
from .by_format import ADAPTER, Typing, typing_of
from .mixes import Mix, parse_mix
from .recipe import COPY, Recipe
from .selection import settled_types
from .variant import Choice, Variant, copy_of


class Calibration(Protocol):
    """What choosing types needs of a run over text."""

    @property
    def provenance(self) -> Metadata: ...

    def sensitivities(self) -> Mapping[str, budget.Sensitivity]: ...


class Application:
    """A recipe that has been checked against a model. No weight is read before `variants` needs one."""

    def __init__(self, recipe: Recipe, model: Model, *, converted: bool, calibrated: bool, dry_run: bool) -> None:
        self._typing = typing_of(model, converted=converted)
        _require_applicable(recipe, model, self._typing, calibrated)
        self._recipe, self._calibrated, self._dry_run = recipe, calibrated, dry_run
        self._matrices = [imatrix.read(open_file(path)) for path in recipe.imatrix.paths]
        weights = importance.match(self._matrices, model, recipe.imatrix)
        self._recorded = importance.provenance(self._matrices, len(weights)) if weights else {}

        names = pruning.renumber(model.tensors, recipe.pruned_layers)
        # These are set last, as llama-quantize chooses types by the layer count that the model had.
        self._last_keys = pruning.changed_metadata(model, recipe.pruned_layers) | dict(recipe.metadata)
        kept = replace(model, tensors={new: model.tensors[old] for old, new in names.items()})
        weights = {names[old]: vector for old, vector in weights.items() if old in names}
        self._base = Variant(kept, {}, weights, recipe.search).with_keys(recipe.metadata)

    @property
    def inputs(self) -> list[ByteSource]:
        """The recipe's own files, which no output may replace."""
        rule_files = filter(Path.is_file, map(Path, self._recipe.rule_files))  # not a pipe
        return [*(matrix.source for matrix in self._matrices), *map(FileSource.open, rule_files)]

    def variants(
        self, size_on_disk: Callable[[Variant], int], workers: Workers, calibration: Calibration | None = None
    ) -> dict[str, Variant]:
        """By the label that stands for the type in a file's name."""
        recipe = self._recipe
        base = self._base.with_keys(self._recorded | (calibration.provenance if calibration else {}))
        is_default = not (recipe.mixes or recipe.size_targets or recipe.copy)
        mixes = [parse_mix(self._typing.default_type)] if is_default else recipe.mixes
        variants = {mix.name: self._mixed(base, mix) for mix in mixes}
        if recipe.size_targets:
            variants |= self._sized(base.with_keys(self._last_keys), size_on_disk, workers, calibration)
        if recipe.copy:
            variants[COPY] = self._copied(base)
        return {label: variant.with_keys(self._last_keys) for label, variant in variants.items()}

    def _mixed(self, base: Variant, mix: Mix) -> Variant:
        typing, overrides = self._typing, self._recipe.overrides
        choices = typing.choose(base.model, mix, overrides, self._calibrated or bool(self._recorded))
        if overrides.patterns and not mix.base.is_quantized:
            cause = f"it has no effect with {mix.name}, as in llama-quantize"
            warn("option-ignored", "--tensor-type", cause, "start from a quantized type")
        else:
            type_patterns.warn_of_idle(overrides, choices)
        metadata = {key: value for key, value in base.model.metadata.items() if key != sizing.TARGET_KEY}
        base = replace(base, model=replace(base.model, metadata=metadata))
        return replace(base, choices=self._feasible(base, choices, mix.name)).with_keys(typing.stamp(mix))

    def _sized(
        self, base: Variant, size_on_disk: Callable[[Variant], int], workers: Workers, calibration: Calibration | None
    ) -> dict[str, Variant]:
        targets, overrides = self._recipe.size_targets, self._recipe.overrides
        settled = settled_types(base.model, overrides)
        type_patterns.warn_of_idle(overrides, settled, base.model.tensors)
        settled = self._feasible(base, settled, targets[0].flag)
        allowed = budget.candidates(base.model, settled, base.importance, calibrated=self._calibrated)
        fitters = [sizing.Fitter(target, base, settled, size_on_disk) for target in targets]
        for fitter in fitters:  # before the long measurement
            fitter.require_within_reach(allowed)
        measured = calibration.sensitivities() if calibration else {}
        options = budget.estimate_losses(base.model, allowed, measured, base.importance, workers)
        variants = {fitter.target.label: fitter.fit(options) for fitter in fitters}
        for variant in variants.values():
            self._refuse_requantizing(base.model, variant.choices)
        return variants

    def _copied(self, base: Variant) -> Variant:
        if self._recipe.overrides.names_a_type:
            warn("option-ignored", COPY, "it changes no tensor's type, so the options that name a type have no effect")
        choices = copy_of(base.model).choices
        order = sorted(choices, key=file_order) if base.model.format == "gguf" else choices
        return replace(base, choices={name: choices[name] for name in order})

    def _feasible(self, base: Variant, choices: dict[str, Choice], asker: str) -> dict[str, Choice]:
        """The choices, less those that would round twice for nothing or that need importance which is lacking."""
        if self._recipe.requantize == "if smaller":
            choices = choices | _already_smaller(base.model, choices)
        if not self._calibrated:
            choices = choices | importance.require(base.model, choices, asker, base.importance, dry_run=self._dry_run)
        self._refuse_requantizing(base.model, choices)
        return choices

    def _refuse_requantizing(self, model: Model, choices: Mapping[str, Choice]) -> None:
        if self._recipe.requantize != "never":
            return
        for name, tensor in model.tensors.items():
            if tensor.type.is_quantized and name in choices and choices[name].type is not tensor.type:
                refusal = UnsupportedError.of(
                    "already-quantized",
                    model.sources[0].name,
                    f"{name!r} is already {tensor.type}, and rounding twice loses quality",
                    "start from 16-bit weights, or pass --allow-requantize",
                )
                if not self._dry_run:  # which llama-quantize allows
                    raise refusal
                note(*astuple(refusal.notice))
                return


def _require_applicable(recipe: Recipe, model: Model, typing: Typing, calibrated: bool) -> None:
    asked = {
        "--calibrate": calibrated,
        **{target.flag: True for target in recipe.size_targets},
        "--prune-layers": recipe.pruned_layers,
        "--override-kv": recipe.metadata,
    }
    for flag in filter(asked.get, asked):
        if model.format != "gguf":
            cause = f"it is for GGUF, and this is a {model.format} file"
            raise UnsupportedError.of("option-not-applicable", flag, cause, "leave it out")
        if typing is ADAPTER and flag != "--override-kv":
            cause = "it is for whole models, and this is an adapter"
            raise UnsupportedError.of("option-not-applicable", flag, cause, "use `convert BASE --lora ADAPTER`")


def _already_smaller(model: Model, choices: Mapping[str, Choice]) -> dict[str, Choice]:
    """Weights published in a ggml type are kept where the mix would round them again for no saving."""
    return {
        name: Choice(own, f"published as {own}; kept without loss")
        for name, (type, *_) in choices.items()
        if (own := model.tensors[name].type).is_quantized and type.is_quantized
        if own.bits_per_weight <= type.bits_per_weight
    }
