"""Qwen3-Omni: Qwen3-VL's vision tower beside Qwen3-ASR's audio tower."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

from ..mapping import qwen_vit, whisper_encoder, wrappers
from ..mapping.rules import Rename, Rule
from ..mapping.steps import AppendZeros
from ..projector import Encoder, Projector
from . import qwen3_asr, qwen3_vl

_IN_MERGERS = {"ln_q": "norm", r"mlp\.0": "linear_fc1", r"mlp\.2": "linear_fc2"}


@dataclass(frozen=True, kw_only=True)
class Qwen3OmniVisionConfig(qwen3_vl.Qwen3VLVisionConfig):
    ASSUMED = {"apply_vit_abs_pos_embed": True}


@dataclass(frozen=True, kw_only=True)
class Qwen3OmniAudioConfig(qwen3_asr.Qwen3AudioConfig):
    vision_config: dict[str, Any] | None = None


def vision_rules(c: Qwen3OmniVisionConfig) -> Iterator[Rule]:
    yield Rename(r"^visual\.merger_list\.", "visual.deepstack_merger_list.")
    for own, usual in _IN_MERGERS.items():
        yield Rename(rf"(merger(_list\.\d+)?)\.{own}\.", rf"\1.{usual}.")
    yield from qwen3_vl.deepstack_rules(c)


def audio_rules(c: Qwen3OmniAudioConfig) -> Iterator[Rule]:
    """llama.cpp wants a sound's tokens as wide as an image's, so they get DeepStack features that add nothing."""
    taps = qwen_vit.DeepStack.read(c.vision_config or {}).deepstack_visual_indexes
    return qwen3_asr.rules(c, [AppendZeros(len(taps))])


VISION = qwen3_vl.encoder(Qwen3OmniVisionConfig, vision_rules)
AUDIO = Encoder(
    modality="audio",
    target="qwen3a",
    modules=("audio_tower",),
    config=Qwen3OmniAudioConfig,
    outer_settings=("vision_config",),
    keys=whisper_encoder.KEYS,
    preprocessing=qwen3_asr.preprocessing,
    rules=audio_rules,
)
PROJECTORS = [Projector(architectures=wrappers.QWEN3_OMNI.architectures, encoders=(VISION, AUDIO))]
