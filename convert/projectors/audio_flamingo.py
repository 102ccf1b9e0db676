"""Audio Flamingo 3: Whisper's encoder, averaged over pairs of frames and projected by two layers."""

from collections.abc import Iterator
from dataclasses import dataclass

from ..mapping import towers, whisper_encoder, wrappers
from ..mapping.rules import Rule
from ..projector import Encoder, Projector

_PROJECTION = {"projector_hidden_act": "gelu", "projector_bias": True}


@dataclass(frozen=True, kw_only=True)
class FlamingoAudioConfig(whisper_encoder.WhisperEncoderConfig):
    FIXED = whisper_encoder.WhisperEncoderConfig.FIXED | _PROJECTION

    projector_hidden_act: str = "gelu"
    projector_bias: bool = True


def rules(c: FlamingoAudioConfig) -> Iterator[Rule]:
    whisper_encoder.warn_of_silence()
    widths = c.hidden_size, c.text_hidden_size, c.text_hidden_size
    yield from whisper_encoder.rules(c, "audio_tower")
    yield from towers.two_layers(("mm.a.mlp.1", "mm.a.mlp.2"), widths, bias=True)


AUDIO = Encoder(
    modality="audio",
    target="musicflamingo",
    modules=("audio_tower", "multi_modal_projector"),
    config=FlamingoAudioConfig,
    outer_settings=tuple(_PROJECTION),
    keys=whisper_encoder.KEYS,
    preprocessing=whisper_encoder.preprocessing,
    rules=rules,
)
PROJECTORS = [Projector(architectures=wrappers.AUDIO_FLAMINGO.architectures, encoders=(AUDIO,))]
