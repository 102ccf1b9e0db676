"""Applies a recipe to a model, which gives one variant for each mix and size target."""

from collections.abc import Mapping
from dataclasses import astuple, replace
from functools import partial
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
from ..quant.types import TensorType
from . import budget, importance, like, provenance, pruning, sizing, type_patterns
from .by_format import ADAPTER, Typing, typing_of
from .head import head_importance
from .mixes import Mix, nearest_mix, parse_mix
from .provenance import QUANTIZED_BY
from .recipe import COPY, Recipe, SizeTarget
from .selection import settled_types
from .variant import Choice, Variant, copy_of


class Calibration(Protocol):
    """What choosing types needs of a run over text."""

    @property
    def provenance(self) -> Metadata: ...

    def sensitivities(self) -> Mapping[str, budget.Sensitivity]: ...


class Application:
    """A recipe that has been checked against a model. Before `variants`, no weight is read but the final norm.

    `original` is the file that the model was read from, before any adapter was merged, or None for a checkpoint.
    """

    def __init__(
        self, recipe: Recipe, model: Model, original: Model | None, *, calibrated: bool, dry_run: bool
    ) -> None:
        self._typing = typing_of(model, converted=original is None)
        _require_applicable(recipe, model, self._typing, calibrated)
        self.recipe, self._original, self._calibrated, self._dry_run = recipe, original, calibrated, dry_run
        self._example = None if recipe.like is None else like.Example.open(recipe.like)
        self._matrices = [imatrix.read(open_file(path)) for path in recipe.imatrix.paths]
        weights = importance.match(self._matrices, model, recipe.imatrix)
        self._recorded = importance.provenance(self._matrices, len(weights)) if weights else {}

        names = pruning.renumber(model.tensors, recipe.pruned_layers)
        # These are set last, as llama-quantize chooses types by the layer count that the model had.
        self._last_keys = pruning.changed_metadata(model, recipe.pruned_layers) | dict(recipe.metadata)
        self._given_keys = model.metadata
        tensors = {new: model.tensors[old] for old, new in names.items()}
        self._model = replace(model, metadata={**model.metadata, **recipe.metadata}, tensors=tensors)
        self._importance = {names[old]: vector for old, vector in weights.items() if old in names}
        self._guessed = {} if dry_run or recipe.search == "reference" else head_importance(self._model)
        stored = original.tensors if original else {}
        self._quantized = {names[old]: t.type for old, t in stored.items() if old in names and t.type.is_quantized}

    @property
    def inputs(self) -> list[ByteSource]:
        """The recipe's own files, which no output may replace."""
        rule_files = filter(Path.is_file, map(Path, self.recipe.rule_files))  # not a pipe
        shards = self._example.model.sources if self._example else ()
        example = (shard for shard in shards if isinstance(shard, FileSource))
        return [*(matrix.source for matrix in self._matrices), *map(FileSource.open, rule_files), *example]

    def variants(
        self, scale: sizing.Scale, workers: Workers, calibration: Calibration | None = None
    ) -> dict[str, Variant]:
        """By the label that stands for the type."""
        recipe = self.recipe
        self._recorded |= calibration.provenance if calibration else {}
        mixes = recipe.mixes if recipe.names_an_output else [parse_mix(self._typing.default_type)]
        mixed = {mix.name: self._mixed(mix) for mix in mixes}
        if self._example:
            mixed[self._example.label] = self._like(self._example)
        sized = self._sized(scale, workers, calibration) if recipe.size_targets else {}
        return mixed | sized | ({COPY: self._copied()} if recipe.copy else {})

    def _mixed(self, mix: Mix) -> Variant:
        overrides = self.recipe.overrides
        choices = self._typing.choose(self._model, mix, overrides, bool(self._recorded))
        if overrides.patterns and not mix.base.is_quantized:
            cause = f"it has no effect with {mix.name}, as in llama-quantize"
            warn("option-ignored", "--tensor-type", cause, "start from a quantized type")
        else:
            type_patterns.warn_of_idle(overrides, choices)
        return self._variant(self._feasible(choices, mix.name), mix)

    def _like(self, example: like.Example) -> Variant:
        choices = example.choose(self._model, self.recipe.overrides, bool(self._recorded))
        type_patterns.warn_of_idle(self.recipe.overrides, choices)
        return self._variant(self._feasible(choices, like.FLAG), example.mix)

    def _sized(self, scale: sizing.Scale, workers: Workers, calibration: Calibration | None) -> dict[str, Variant]:
        targets, overrides = self.recipe.size_targets, self.recipe.overrides
        model = replace(self._model, metadata=self._model.metadata | self._last_keys)
        settled = settled_types(model, overrides)
        type_patterns.warn_of_idle(overrides, settled, model.tensors)
        settled = self._feasible(settled, targets[0].flag)
        allowed = budget.candidates(model, settled, self._importance, calibrated=self._calibrated)
        unrounded = {name: types[:1] if name in self._quantized else types for name, types in allowed.items()}
        fitters = [sizing.Fitter(each, model, partial(self._of_size, each, settled), scale) for each in targets]
        for fitter in fitters:  # before the long measurement
            fitter.require_fitting(smallest := fitter.smallest(allowed))
            if not fitter.reaches(unrounded):
                self._refuse_requantizing(smallest.choices)
        measured = calibration.sensitivities() if calibration else {}
        options = budget.estimate_losses(model, allowed, measured, self._importance, workers)
        # An adapter's update makes a quantized tensor F32. It may need more bits than that had, but not so many.
        for name in self._quantized.keys() - settled.keys():
            options[name] = [option for option in options[name] if option.type.is_quantized]
        variants = {fitter.target.label: fitter.fit(options) for fitter in fitters}
        for variant in variants.values():
            self._refuse_requantizing(variant.choices)
        return variants

    def _of_size(self, target: SizeTarget, settled: Mapping[str, Choice], choices: dict[str, Choice]) -> Variant:
        """Runtimes show the name of a mix, so it gets that of the type which holds most of the weights."""
        mix = nearest_mix(self._model, {name: choice.type for name, choice in choices.items()})
        return self._variant({**choices, **settled}, mix, target)

    def _copied(self) -> Variant:
        if self.recipe.overrides.names_a_type:
            warn("option-ignored", COPY, "it changes no tensor's type, so the options that name a type have no effect")
        choices = copy_of(self._model).choices
        order = sorted(choices, key=file_order) if self._model.format == "gguf" else choices
        return self._variant({name: choices[name] for name in order})

    def _variant(self, choices: dict[str, Choice], mix: Mix | None = None, target: SizeTarget | None = None) -> Variant:
        """With the metadata that says how it was made."""
        given, recorded, original = self._given_keys, self._recorded, self._original
        if original and provenance.has_history(original):
            requantized = self._requantized(choices)
            if requantized or any(choices[name].type is not t.type for name, t in self._model.tensors.items()):
                given = provenance.restated(given, original, len(requantized))
            else:
                recorded = {}  # every block is as it was, whatever importance is given
        metadata = {**given, **self.recipe.metadata, **recorded}
        if mix:
            metadata.pop(provenance.TARGET, None)
            metadata |= self._typing.stamp(mix) | ({provenance.TARGET: target.label} if target else {})
        model = replace(self._model, metadata=metadata | self._last_keys)
        return Variant(model, choices, self._guessed | self._importance, self.recipe.search)

    def _feasible(self, choices: dict[str, Choice], asker: str) -> dict[str, Choice]:
        """The choices, less those that would round twice for nothing or that need importance which is lacking."""
        if self._original is None:
            choices = choices | _already_smaller(self._model, choices)
        if not self._calibrated:
            choices = choices | importance.require(self._model, choices, asker, self._importance, dry_run=self._dry_run)
        self._refuse_requantizing(choices)
        return choices

    def _requantized(self, choices: Mapping[str, Choice]) -> dict[str, TensorType]:
        """The file's quantized tensors that are not copied, as they get another type or an adapter's update."""
        return {
            name: stored
            for name, stored in self._quantized.items()
            if name in choices and not (stored is self._model.tensors[name].type is choices[name].type)
        }

    def _refuse_requantizing(self, choices: Mapping[str, Choice]) -> None:
        if self.recipe.allow_requantize or not (requantized := self._requantized(choices)):
            return
        name, stored = next(iter(requantized.items()))
        refusal = UnsupportedError.of(
            "already-quantized",
            self._model.sources[0].name,
            f"{name!r} is already {stored}, and rounding twice loses quality",
            "start from 16-bit weights, or pass --allow-requantize",
        )
        if not self._dry_run:  # which llama-quantize allows
            raise refusal
        note(*astuple(refusal.notice))


def _require_applicable(recipe: Recipe, model: Model, typing: Typing, calibrated: bool) -> None:
    for_weights = {
        "--calibrate": calibrated,
        **{target.flag: True for target in recipe.size_targets},
        like.FLAG: recipe.like is not None,
        "--prune-layers": recipe.pruned_layers,
    }
    for_keys = {"--override-kv": recipe.metadata.keys() - {QUANTIZED_BY}, "--quantized-by": recipe.metadata}
    asked = for_weights | for_keys
    for flag in filter(asked.get, asked):
        if model.format != "gguf":
            cause = f"it is for GGUF, and this is a {model.format} file"
            raise UnsupportedError.of("option-not-applicable", flag, cause, "leave it out")
        if typing is ADAPTER and flag in for_weights:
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
