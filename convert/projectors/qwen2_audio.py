"""Qwen2-Audio: Whisper's encoder, averaged over pairs of frames and projected by one layer."""

from collections.abc import Iterator

from ..mapping import decoder, whisper_encoder, wrappers
from ..mapping.rules import Rule
from ..projector import Encoder, Projector


def rules(c: whisper_encoder.WhisperEncoderConfig) -> Iterator[Rule]:
    whisper_encoder.warn_of_silence()
    yield from whisper_encoder.rules(c, "audio_tower")
    yield decoder.linear("multi_modal_projector.linear", "mm.a.fc", (c.text_hidden_size, c.hidden_size), bias=True)


AUDIO = Encoder(
    modality="audio",
    target="qwen2a",
    modules=("audio_tower", "multi_modal_projector"),
    config=whisper_encoder.WhisperEncoderConfig,
    keys=whisper_encoder.KEYS,
    preprocessing=whisper_encoder.preprocessing,
    rules=rules,
)
PROJECTORS = [Projector(architectures=wrappers.QWEN2_AUDIO.architectures, encoders=(AUDIO,))]
