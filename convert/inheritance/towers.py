"""Puts a fine-tune's text model back into the multimodal model around it, as far as its config and names go."""

import re
from collections.abc import Mapping
from dataclasses import fields
from typing import Any

from ..family import text_config
from ..mapping.header import Settings
from ..mapping.wrappers import with_thinker_lifted
from ..projector import TOWER_SECTIONS
from ..projectors import find_projector
from .fit import TextModel

_ROPE = ("rope_scaling", "rope_parameters")
_MROPE = ("mrope_section", "mrope_interleaved")
_NOT_TEXT = ("architectures", *TOWER_SECTIONS)
_QUANTIZATION = ("quantization_config", "compression_config")
# What stands in a text model's own checkpoint, and in a multimodal one under `language_model`.
_UNNESTED = re.compile(r"^(?!(model\.)?((language|text)_model|visual)\.|(lm_head|score|mtp|thinker)\.)(model\.)?")


def is_text_only(own: Mapping[str, Any], base: Mapping[str, Any]) -> bool:
    """Whether a config is that of the language model alone, where the base's has towers too."""
    return bool(_sections(base)) and not _sections(own) and own.get("model_type") != base.get("model_type")


def whole_config(own: TextModel, base: TextModel) -> Settings:
    """The fine-tune's config, with what the base's says of the towers that it lacks."""
    ours, theirs = own.checkpoint.config, base.checkpoint.config
    if is_text_only(ours, theirs):
        return _wrapped(own, base)
    if not (lacking := [name for name in _sections(theirs) if name not in _sections(ours)]):
        return ours
    encoders = projector.encoders if (projector := find_projector(theirs)) else ()
    lacking += [name for encoder in encoders for name in encoder.outer_settings if name not in ours]
    return ours | {name: value for name, value in with_thinker_lifted(theirs).items() if name in lacking}


def nested_name(name: str) -> str:
    """The name that a text model's tensor has in a multimodal checkpoint."""
    return _UNNESTED.sub("model.language_model.", name)


def _sections(config: Mapping[str, Any]) -> list[str]:
    return [name for name in TOWER_SECTIONS if with_thinker_lifted(config).get(name)]


def _wrapped(own: TextModel, base: TextModel) -> Settings:
    """The base's config around the fine-tune's, in which training may have changed the context or the vocabulary."""
    theirs = text_config(base.checkpoint.config)
    text = {name: value for name, value in own.checkpoint.config.items() if name not in _NOT_TEXT}
    text |= {"model_type": theirs.get("model_type")} | _with_mrope(text, theirs)
    outer = {name: value for name, value in base.checkpoint.config.items() if name not in _QUANTIZATION}
    if any(name.endswith("ForSequenceClassification") for name in own.config.architectures or ()):
        outer["architectures"] = own.config.architectures
    # A setting that the fine-tune leaves to its class's default must not take the wrapper's default or value.
    inside = type(base.config).read(text_config(_around(outer, text, own)))
    unstated = {each.name for each in fields(own.config)} - {*text, *_NOT_TEXT}
    values = {name: getattr(own.config, name) for name in sorted(unstated)}
    return _around(outer, text | {n: value for n, value in values.items() if getattr(inside, n, value) != value}, own)


def _around(outer: Settings, text: Settings, own: TextModel) -> Settings:
    outer = outer | {"tie_word_embeddings": own.config.tie_word_embeddings}
    if isinstance(thinker := outer.get("thinker_config"), dict):
        return outer | {"thinker_config": _around(thinker, text, own)}
    return outer | {"text_config": text}


def _with_mrope(ours: Settings, theirs: Settings) -> Settings:
    """The fine-tune's RoPE settings, if they need the base's way of turning by an image's rows and columns."""
    stated = {key: value for name in _ROPE for key, value in (theirs.get(name) or {}).items() if key in _MROPE}
    name = next(filter(ours.get, _ROPE), _ROPE[0])
    return {name: stated | (ours.get(name) or {"rope_type": "default"})} if stated else {}
