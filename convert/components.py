"""Divides a checkpoint among its components, and converts those that were asked for."""

import re
from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any, Self

from ..architectures.conformance import require_loadable
from ..formats.checkpoint import Checkpoint
from ..formats.metadata import Metadata
from ..formats.model import Model
from ..formats.tensors import Tensor
from ..quant.errors import UnsupportedError, warn
from .card import adapted_name, describe, describe_projector
from .family import Converter, Family, text_config
from .inheritance import Inherited
from .lora.loading import merged_model
from .lora.merging import Merged
from .mapping import decoder, mtp
from .mapping.rules import Drop
from .projector import NO_TOWER, TOWER_SECTIONS, Projector, ProjectorPlan
from .projectors import all_projectors, find_projector
from .provenance import descended_from, tuned
from .source import Component, Source, TokenizerChoice


def convert_components(checkpoint: Checkpoint, family: Converter, source: Source) -> dict[Component, Model]:
    """Every config is read before the weights are opened, which may download them."""
    plan = _plan_projector(checkpoint, family) if "projector" in source.components else None
    models: dict[Component, Model] = {}
    if "text" in source.components:
        family = _leaving_towers(_with_mtp(family) if source.mtp else family, checkpoint, warns=plan is None)
        own = _TextPart.beside(plan.projector, checkpoint) if plan and isinstance(checkpoint, Merged) else checkpoint
        models["text"] = _text_model(own, family, source.tokenizer)
    elif source.mtp or source.tokenizer != TokenizerChoice():
        warn("option-ignored", "--mmproj-only", "--mtp, --tokenizer and --pre-tokenizer are for the text model")
    if plan:
        models["projector"] = _projector_model(checkpoint, plan, alone=not models)
    if isinstance(checkpoint, Inherited):
        base = checkpoint.base
        return {
            name: replace(each, metadata=descended_from(dict(each.metadata), base)) for name, each in models.items()
        }
    return models


def _text_model(checkpoint: Checkpoint, family: Converter, tokenizer: TokenizerChoice) -> Model:
    if isinstance(checkpoint, Merged):
        model = merged_model(checkpoint, family, tokenizer)
    else:
        model = family.convert(checkpoint, tokenizer)
        model = replace(model, metadata=describe(checkpoint, model) | model.metadata)
    require_loadable(model)
    return model


def _with_mtp(family: Converter) -> Converter:
    """The same converter, writing also those MTP layers that older llama.cpp builds refuse."""

    def warn_of_none() -> None:
        cause = "it changes nothing: this checkpoint has no MTP layer that llama.cpp runs"
        warn("option-ignored", "--mtp", cause, "if training dropped it, name the model that has it with --base")

    if not isinstance(family, Family):
        warn_of_none()
        return family

    def tensor_metadata(config: Any, tensors: Mapping[str, Tensor]) -> Metadata:
        if mtp.LAYER_COUNT not in (keys := family.tensor_metadata(config, tensors)):
            warn_of_none()
        return keys

    return replace(family, rules=lambda config: mtp.requested(family.rules(config)), tensor_metadata=tensor_metadata)


def _leaving_towers(family: Converter, checkpoint: Checkpoint, *, warns: bool) -> Converter:
    """The same converter, passing over the projector's weights. Towers that no projector takes it drops by itself."""
    if not isinstance(family, Family) or (projector := find_projector(checkpoint.config)) is None:
        return family
    towers = Drop(projector.weights, decoder.TEXT_ONLY, warns, remedy="add --mmproj to write the projector too")
    return replace(family, rules=lambda config: (towers, *family.rules(config)))


@dataclass(frozen=True)
class _TextPart(Merged):
    """Without the projector's weights, whose updates would else be reported as missing from the text model."""

    projector: Projector = field(kw_only=True)

    @classmethod
    def beside(cls, projector: Projector, whole: Merged) -> Self:
        return cls(whole.repository, whole.weights_file, base=whole.base, adapter=whole.adapter, projector=projector)

    @cached_property
    def tensors(self) -> dict[str, Tensor]:
        return {name: tensor for name, tensor in super().tensors.items() if not self.projector.owns(name)}


def _plan_projector(checkpoint: Checkpoint, family: Converter) -> ProjectorPlan:
    if not isinstance(family, Family):
        raise UnsupportedError.of("option-not-applicable", "--mmproj", f"{family.name} models have no projector")
    if (projector := find_projector(checkpoint.config)) is None:
        raise _no_projector(checkpoint)
    text = family.config.read(text_config(checkpoint.config))
    # A trainer saves the processor beside its adapter.
    folders = [checkpoint.adapter.folder, checkpoint.folder] if isinstance(checkpoint, Merged) else [checkpoint.folder]
    folders += checkpoint.fallbacks
    return projector.read(checkpoint.config, getattr(text, family.keys["embedding_length"]), folders)


def _no_projector(checkpoint: Checkpoint) -> UnsupportedError:
    name, remedy = checkpoint.repository.name, "leave out --mmproj to convert the text model"
    if not (towers := [modality for section, modality in TOWER_SECTIONS.items() if checkpoint.config.get(section)]):
        cause = "this model has no vision or audio tower, and so no projector"
        return UnsupportedError.of("option-not-applicable", name, cause, NO_TOWER)
    known = ", ".join(projector.architectures[0] for projector in all_projectors())
    cause = f"its {' and '.join(towers)} tower cannot be converted; projectors are written only for {known}"
    return UnsupportedError.of("unsupported-model", name, cause, remedy)


def _projector_model(checkpoint: Checkpoint, plan: ProjectorPlan, *, alone: bool) -> Model:
    model, owns = plan.convert(checkpoint), plan.projector.owns
    text_parameters = sum(
        tensor.size for name, tensor in checkpoint.tensors.items() if re.match(decoder.TEXT_WEIGHTS, name)
    )
    described = describe_projector(checkpoint, text_parameters or sum(t.size for t in model.tensors.values()))
    if isinstance(checkpoint, Merged):
        described = tuned(described, checkpoint) | adapted_name(described, checkpoint.adapter.title)
        base = checkpoint.base.tensors
        if alone and all(tensor is base.get(name) for name, tensor in checkpoint.tensors.items() if owns(name)):
            warn("option-ignored", "--lora", "the adapter changes no weight of the projector")
    return replace(model, metadata=described | model.metadata)
