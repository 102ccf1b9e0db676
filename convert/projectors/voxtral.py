"""Voxtral: Whisper's encoder, with runs of frames side by side through two layers."""

from collections.abc import Iterator
from dataclasses import dataclass

from ...quant.errors import warn
from ..mapping import towers, whisper_encoder, wrappers
from ..mapping.rules import Rule
from ..projector import Encoder, Projector


@dataclass(frozen=True, kw_only=True)
class VoxtralAudioConfig(whisper_encoder.WhisperEncoderConfig):
    FIXED = whisper_encoder.WhisperEncoderConfig.FIXED | {"projector_hidden_act": "gelu"}

    projector_hidden_act: str = "gelu"

    @property
    def stack_factor(self) -> int:
        """transformers takes as many frames as fill the width of the encoder's MLP."""
        self.require_multiple("intermediate_size", self.hidden_size)
        return self.intermediate_size // self.hidden_size


def rules(c: VoxtralAudioConfig) -> Iterator[Rule]:
    cause = "llama.cpp averages pairs of the encoder's frames, so a sound gets half the tokens that transformers gives"
    warn("runtime-differs", "--mmproj", cause)
    widths = c.intermediate_size, c.text_hidden_size, c.text_hidden_size
    yield from whisper_encoder.rules(c, "audio_tower")
    yield from towers.two_layers(("mm.a.mlp.1", "mm.a.mlp.2"), widths, bias=False)


AUDIO = Encoder(
    modality="audio",
    target="voxtral",
    modules=("audio_tower", "multi_modal_projector"),
    config=VoxtralAudioConfig,
    outer_settings=("projector_hidden_act",),
    keys=whisper_encoder.KEYS | {"audio.projector.stack_factor": "stack_factor"},
    preprocessing=whisper_encoder.preprocessing,
    rules=rules,
)
PROJECTORS = [Projector(architectures=wrappers.VOXTRAL.architectures, encoders=(AUDIO,))]
