"""A GGUF as the checkpoint that converts to it: its family's tables, run backwards. No tensor is read."""

from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass, field, fields, replace
from functools import cached_property
from pathlib import Path, PurePath
from typing import Any, NamedTuple, Self

import numpy as np

from ..architectures.records import kind_of
from ..formats.checkpoint import Checkpoint
from ..formats.metadata import Metadata, plain
from ..formats.model import Model
from ..formats.sources import ByteSource
from ..formats.tensors import Tensor
from ..quant import codec
from ..quant.errors import FormatError, GGUFSmithError, UnsupportedError, ignoring_warnings
from .families import all_families
from .family import Family
from .mapping.header import Header, Settings, token_settings
from .mapping.rules import reverse_rules

# Keys that leave the outputs as they are, or that say what the tensors' shapes do.
_HARMLESS = {"rope.scaling.finetuned", "expert_feed_forward_length", "feed_forward_length", "attention.value_length"}
_HARMLESS |= {"pooling_type"}  # which comes after the model
# What llama.cpp's converter writes where we write nothing: values that change nothing, and repeats of other keys.
_NEUTRAL: Metadata = {"attention.causal": True, "rope.scaling.type": "none", "rope.scaling.factor": 1.0}
_NEUTRAL |= {"expert_count": 0, "expert_used_count": 0, "expert_group_count": 1, "expert_group_used_count": 1}
_REPEATS = {
    "attention.layer_norm_epsilon": "attention.layer_norm_rms_epsilon",
    "attention.layer_norm_rms_epsilon": "attention.layer_norm_epsilon",
    "rope.freq_base_swa": "rope.freq_base",
}
# With these keys, which have no architecture's prefix, the weights are for activations that llama.cpp rotates.
_ROTATED = "prism.hadamard."
_SAMPLED_ROWS = 1024
# As a relative error. Two bits a weight stay below it, and unrelated matrices differ by more than 1.
_MOST_ROUNDING = 0.5


class Restoration(NamedTuple):
    family: Family[Any]
    settings: Settings
    """Its config.json."""
    tensors: dict[str, Tensor]
    """Under transformers' names."""
    lost: list[str]
    """The keys for which the config has no setting, and which may change what the model computes."""


def restorable() -> list[Family[Any]]:
    return [family for family in all_families() if isinstance(family, Family) and family.restore]


def restore(model: Model, *, packed: bool = False) -> Restoration | None:
    """None if the model is of no family that can be restored. Refusals name the file.

    If `packed`, weights that were published quantized, as gpt-oss's experts are, come back in that form.
    """
    try:
        return _restore(model, packed)
    except (FormatError, UnsupportedError) as error:
        # The config is checked as any other would be, but here it was made from the file's keys.
        notice = error.notice
        cause = str(replace(notice, remedy="")).replace("config.json: ", "in the config that its keys give, ")
        raise error.of(notice.code, name_of(model), cause, notice.remedy) from None


def name_of(model: Model) -> str:
    return model.sources[0].name if model.sources else ""


def _restore(model: Model, packed: bool) -> Restoration | None:
    if (kind := kind_of(model)) != "model":
        raise UnsupportedError.of("wrong-format", "", f"a whole model is needed, and this is only its {kind}")
    file = Header(model)
    candidates = (family for family in restorable() if model.architecture in (family.target, *family.other_targets))
    if (family := next((each for each in candidates if each.recognises(file)), None)) is None or not family.restore:
        return None
    for name, tensor in model.tensors.items():
        if tensor.type.is_quantized and tensor.type not in codec.DECODABLE:
            cause = f"this tensor is {tensor.type}, which cannot be decoded"
            raise UnsupportedError.of("unsupported-type", name, cause)
    model_type, class_name, *_ = family.architectures
    settings = {"architectures": [class_name], "model_type": model_type} | family.restore(file)
    settings = _from_keys(family, file, settings) | settings
    if not packed:
        settings.pop("quantization_config", None)
    config = family.read_config(settings)
    tensors = reverse_rules(family.rules(config), file.tensors)
    return Restoration(family, settings | token_settings(model.metadata), tensors, _lost(family, config, file))


def _from_keys(family: Family[Any], file: Header, restored: Settings) -> Settings:
    """The family's table of keys, read from right to left."""
    wanted = {each.name for each in fields(family.config)} - restored.keys()
    settings: Settings = {}
    for key, attribute in family.keys.items():
        if (name := family.config.STATED_AS.get(attribute, attribute)) in wanted - settings.keys():
            settings[name] = file.layers if key == "block_count" else file.value(key)
    return settings


def _lost(family: Family[Any], config: Any, file: Header) -> list[str]:
    """A key that no setting was taken from is still obeyed, if converting the config would give it the same value."""
    implied: Metadata = {}
    with suppress(GGUFSmithError), ignoring_warnings():
        implied = family.keys_of(config)
    implied = _NEUTRAL | {key: implied[other] for key, other in _REPEATS.items() if other in implied} | implied
    unread = sorted(file.unread - _HARMLESS)
    lost = [key for key in unread if not (key in implied and _agree(plain(implied[key]), file.value(key)))]
    return lost + [key for key in file.metadata if key.startswith(_ROTATED)]


def _agree(one: Any, other: Any) -> bool:
    """One number stands for a list that gives it to every layer."""
    try:
        return bool(np.allclose(one, other, rtol=1e-6, atol=0))
    except (TypeError, ValueError):
        return bool(one == other)


@dataclass(frozen=True)
class _LoneFile:
    """A GGUF holds all that a checkpoint's small files do, so whatever lies beside it is some other model's."""

    name: str
    title: str

    @property
    def folder(self) -> Path:
        """The file itself, under which nothing is found."""
        return Path(self.name)

    def filenames(self) -> list[str]:
        return []

    def open(self, filenames: Sequence[str]) -> list[ByteSource]:
        return []


@dataclass(frozen=True)
class Restored(Checkpoint):
    """Any GGUF can be one. It is refused only when its config or its tensors are asked for."""

    model: Model = field(kw_only=True)

    @classmethod
    def of(cls, model: Model) -> Self:
        name = name_of(model)
        return cls(_LoneFile(name, str(model.metadata.get("general.name") or PurePath(name).stem)), model=model)

    @property
    def family(self) -> Family[Any]:
        return self._restoration.family

    @property
    def repeats_embeddings(self) -> bool:
        """Whether its head is a copy of its embeddings, perhaps rounded otherwise. No key says that they were tied."""
        head, table = (self.model.tensors[f"{name}.weight"] for name in ("output", "token_embd"))
        rows = min(table.row_count, _SAMPLED_ROWS)
        expected = table.values(0, rows)
        return bool(np.linalg.norm(head.values(0, rows) - expected) < _MOST_ROUNDING * np.linalg.norm(expected))

    @cached_property
    def config(self) -> dict[str, Any]:
        return self._restoration.settings

    @cached_property
    def sources(self) -> tuple[ByteSource, ...]:
        return self.model.sources

    @cached_property
    def tensors(self) -> dict[str, Tensor]:
        return self._restoration.tensors

    @cached_property
    def _restoration(self) -> Restoration:
        name, remedy = self.repository.name, "give its checkpoint in place of the file"
        if (restoration := restore(self.model)) is None:
            cause = f"a GGUF of the architecture {self.model.architecture!r:.40} cannot be run, or take an adapter"
            raise UnsupportedError.of("unsupported-model", name, cause, f"{remedy}, if `ggufsmith families` lists it")
        if restoration.lost:
            cause = f"transformers has no setting for {', '.join(restoration.lost[:8]):.300}"
            raise UnsupportedError.of("unsupported-config", name, f"{cause}, and would compute something else", remedy)
        return restoration
