"""Qwen2.5-Omni: Qwen2.5-VL's vision tower beside Qwen2-Audio's, which here attends within windows."""

from collections.abc import Iterator
from dataclasses import dataclass, replace

from ...quant.errors import warn
from ..mapping import sounds, whisper_encoder, wrappers
from ..mapping.decoder import layer_norm, linear
from ..mapping.rules import Drop, Rule
from ..projector import Encoder, Projector
from . import qwen2_5_vl

_POSITIONS_IN_A_SECOND = 50


@dataclass(frozen=True, kw_only=True)
class Qwen25OmniVisionConfig(qwen2_5_vl.Qwen25VLVisionConfig):
    HARMLESS = ("embed_dim",)


@dataclass(frozen=True, kw_only=True)
class Qwen25OmniAudioConfig(whisper_encoder.WhisperEncoderConfig):
    HARMLESS = ("output_dim",)

    n_window: int = 100


def vision_rules(c: qwen2_5_vl.Qwen25VLVisionConfig) -> Iterator[Rule]:
    square, targets = (c.hidden_size, c.hidden_size), {"q": "q", "k": "k", "v": "v", "proj": "out"}
    return qwen2_5_vl.tower(c, [linear(f"attn.{own}", f"attn_{to}", square, bias=True) for own, to in targets.items()])


def audio_rules(c: Qwen25OmniAudioConfig) -> Iterator[Rule]:
    window = c.n_window / _POSITIONS_IN_A_SECOND
    cause = (
        f"llama.cpp encodes a sound 30 seconds at a time, padded with silence, and transformers {window:g} at a time"
    )
    warn("runtime-differs", "--mmproj", cause)
    yield Drop(r"^audio_tower\.audio_bos_eos_token\.", "transformers does not use it")
    yield from whisper_encoder.convolutions(c, "audio_tower")
    yield whisper_encoder.sinusoids(c, whisper_encoder.POSITIONS)
    yield from whisper_encoder.layers(c, "audio_tower")
    yield layer_norm("audio_tower.ln_post", "a.post_ln", c.hidden_size)
    yield linear("audio_tower.proj", "mm.a.fc", (c.text_hidden_size, c.hidden_size), bias=True)


VISION = replace(qwen2_5_vl.VISION, config=Qwen25OmniVisionConfig, rules=vision_rules)
AUDIO = Encoder(
    modality="audio",
    target="qwen2a",
    modules=("audio_tower",),
    config=Qwen25OmniAudioConfig,
    keys=whisper_encoder.KEYS,
    preprocessing=lambda c, folders: sounds.require_built_in(folders, whisper_encoder.spectrogram(c)),
    rules=audio_rules,
)
PROJECTORS = [Projector(architectures=wrappers.QWEN2_5_OMNI.architectures, encoders=(VISION, AUDIO))]
