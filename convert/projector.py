"""A projector: how the vision and audio towers of a checkpoint become the `mmproj` file that llama.cpp loads."""

import re
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Generic, Literal, NamedTuple, TypeAlias, TypeVar

from ..architectures import projectors
from ..formats import views
from ..formats.checkpoint import Checkpoint
from ..formats.metadata import Metadata
from ..formats.model import Model
from ..quant.errors import FormatError
from .family import in_working_precision, with_prefix
from .mapping import decoder, wrappers
from .mapping.config import FILENAME, MAX_LAYERS, checked, stated_in, unsupported
from .mapping.rules import Drop, Rename, Rule, apply_rules
from .mapping.towers import TowerConfig

Modality: TypeAlias = Literal["vision", "audio"]

TOWER_SECTIONS: dict[str, Modality] = {"vision_config": "vision", "audio_config": "audio"}
_FROM_BASE = "name the model that it was tuned from with --base"
NO_TOWER = f"leave out --mmproj to convert the text model, or if it was saved without its tower, {_FROM_BASE}"

C = TypeVar("C", bound=TowerConfig)


@dataclass(frozen=True, kw_only=True)
class Encoder(Generic[C]):
    """One tower, with its projection into the language model. Its keys are named without the `clip.` prefix."""

    modality: Modality
    target: str
    """llama.cpp's projector type."""
    modules: tuple[str, ...]
    """Those of the checkpoint that hold its weights. The rules see them without any `thinker.` or `model.` prefix."""
    applies: Callable[[Mapping[str, Any]], bool] = lambda _: True
    """Whether the checkpoint has this encoder, by its section of the config, where a class has a choice."""
    config: type[C]
    """Read from `vision_config` or `audio_config`."""
    outer_settings: tuple[str, ...] = ()
    """The fields of the config that stand at the top of config.json instead."""
    token_ids: Callable[[Sequence[Path]], Mapping[str, int]] = lambda _: {}
    """The fields of the config that the tokenizer holds."""
    keys: Mapping[str, str]
    """Keys, and the attributes of the config that they hold."""
    metadata: Callable[[C], Metadata] = lambda _: {}
    """Keys that take more than a lookup."""
    preprocessing: Callable[[C, Sequence[Path]], Metadata] = lambda _config, _folders: {}
    """Keys from the processor's settings, which are in the first of these folders that has any."""
    rules: Callable[[C], Iterable[Rule]]

    def section(self, raw: Mapping[str, Any]) -> dict[str, Any]:
        name = f"{self.modality}_config"
        return dict(checked(name, raw.get(name) or {}, dict))

    def read(self, raw: Mapping[str, Any], text_size: int, folders: Sequence[Path]) -> tuple[Metadata, list[Rule]]:
        name, section = f"{self.modality}_config", self.section(raw)
        outer = {key: raw.get(key) for key in self.outer_settings} | {"text_hidden_size": text_size}
        outer |= self.token_ids(folders)
        with stated_in(FILENAME, name):
            config = self.config.read(section | outer)
            config.require(**config.FIXED)
            config.require_positive(*self.keys.values())
            if layers := self.keys.get(f"{self.modality}.block_count"):
                config.require_at_most(layers, MAX_LAYERS)
            keys = {key: getattr(config, attribute) for key, attribute in self.keys.items()} | self.metadata(config)
            rules = list(self.rules(config))
        config.warn_of_unknown_keys(section, prefix=f"{name}.")
        return keys | self.preprocessing(config, folders), rules


@dataclass(frozen=True, kw_only=True)
class Projector:
    """The encoders of one multimodal class, which share a file."""

    architectures: tuple[str, ...]
    """The model type of the whole model, and its classes."""
    encoders: tuple[Encoder[Any], ...]

    @property
    def weights(self) -> str:
        """A pattern for the names of its tensors in a checkpoint."""
        return rf"{decoder.ROOT}({'|'.join(module for encoder in self.encoders for module in encoder.modules)})\b"

    def encoders_of(self, raw: Mapping[str, Any]) -> list[Encoder[Any]]:
        """Those that a model with this config has."""
        lifted = wrappers.with_thinker_lifted(raw)
        return [encoder for encoder in self.encoders if encoder.applies(encoder.section(lifted))]

    def read(self, raw: Mapping[str, Any], text_size: int, folders: Sequence[Path]) -> "ProjectorPlan":
        """From the small files alone, so that a projector is refused before any weight is downloaded."""
        raw = wrappers.with_thinker_lifted(raw)
        keys: Metadata = {}
        rules: list[Rule] = [Rename(decoder.ROOT, "")]
        if not (encoders := self.encoders_of(raw)):
            raise unsupported("it describes no vision or audio tower", NO_TOWER)
        for encoder in encoders:
            type_key = "projector_type" if len(encoders) == 1 else f"{encoder.modality}.projector_type"
            own_keys, own_rules = encoder.read(raw, text_size, folders)
            keys |= {type_key: encoder.target, f"has_{encoder.modality}_encoder": True, **own_keys}
            rules += own_rules
        rules.append(Drop(decoder.TEXT_WEIGHTS, "belongs to the text model"))
        rules.append(Drop(decoder.GENERATORS, "belongs to no component"))
        return ProjectorPlan(self, with_prefix(projectors.ARCHITECTURE, keys), rules)

    def owns(self, name: str) -> bool:
        return bool(re.match(self.weights, name))


class ProjectorPlan(NamedTuple):
    projector: Projector
    metadata: Metadata
    rules: Sequence[Rule]

    def convert(self, checkpoint: Checkpoint) -> Model:
        """Every tensor that is not the text model's must be taken, or dropped, by one of the rules."""
        if not any(map(self.projector.owns, checkpoint.tensors)):
            cause = "its config describes a multimodal model, but its weights are only the text model's"
            raise FormatError.of("missing-tensor", checkpoint.repository.name, cause, _FROM_BASE)
        try:
            mapped = apply_rules(self.rules, checkpoint.tensors)
        except FormatError as error:
            if (notice := error.notice).code != "missing-tensor":
                raise
            remedy = f"if the whole module is, {_FROM_BASE}; otherwise {notice.remedy}"
            raise error.of(notice.code, notice.subject, notice.cause, remedy) from None
        kinds = projectors.kinds_of(self.metadata)
        # No mix gives these a type, and from a BF16 source they would make llama.cpp round its activations.
        tensors = {
            name: views.widen(tensor) if projectors.needs_floats(name, tensor.shape, kinds) else tensor
            for name, tensor in mapped.items()
        }
        return Model("gguf", self.metadata, in_working_precision(tensors), checkpoint.sources)
