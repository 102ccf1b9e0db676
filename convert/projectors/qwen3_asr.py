"""Qwen3-ASR's audio tower, which Qwen3-Omni has too: 2D convolutions over each second, then Whisper's layers."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path

from ...formats.metadata import Metadata
from ..mapping import sounds, whisper_encoder, wrappers
from ..mapping.decoder import layer_norm, linear
from ..mapping.rules import Either, Group, Rule, Weight
from ..mapping.steps import Reshape, Step
from ..projector import Encoder, Projector

_FRAMES_IN_A_POSITION = 8  # three convolutions, each with a stride of 2; they shrink the mel bins alike
_POSITIONS_IN_A_SECOND = 13


@dataclass(frozen=True, kw_only=True)
class Qwen3AudioConfig(whisper_encoder.WhisperEncoderConfig):
    """The defaults are Qwen3-Omni's."""

    FIXED = {"activation_function": "gelu", "n_window": 50, "n_window_infer": 800}
    HARMLESS = ("output_dim", "conv_chunksize", "max_position_embeddings")

    n_window: int = 50
    n_window_infer: int = 800
    downsample_hidden_size: int = 480


@dataclass(frozen=True, kw_only=True)
class Qwen3ASRAudioConfig(Qwen3AudioConfig):
    hidden_size: int = 1024
    intermediate_size: int = 4096
    num_hidden_layers: int = 24
    num_attention_heads: int = 16


def preprocessing(c: Qwen3AudioConfig, folders: Sequence[Path]) -> Metadata:
    return sounds.require_built_in(folders, whisper_encoder.spectrogram(c) | {"n_window": c.n_window})


def rules(c: Qwen3AudioConfig, last_steps: Sequence[Step] = ()) -> Iterator[Rule]:
    """`last_steps` are for the layer that gives the tokens."""
    hidden, channels = c.hidden_size, c.downsample_hidden_size
    for number, inputs in enumerate((1, channels, channels), 1):
        kernel = Weight("weight", "weight", (channels, inputs, 3, 3))
        bias = Weight("bias", "bias", (channels,), [Reshape((channels, 1, 1))])
        yield Group(f"audio_tower.conv2d{number}.", f"a.conv2d.{number}.", (kernel, bias))
    bands = -(-c.num_mel_bins // _FRAMES_IN_A_POSITION)
    yield linear("audio_tower.conv_out", "a.conv_out", (hidden, channels * bands))
    yield whisper_encoder.sinusoids(c, _POSITIONS_IN_A_SECOND)
    yield from whisper_encoder.layers(c, "audio_tower", key_bias=True)
    yield layer_norm("audio_tower.ln_post", "a.post_ln", hidden)
    for number, rows, steps in (1, hidden, ()), (2, c.text_hidden_size, last_steps):
        names = f"multi_modal_projector.linear_{number}", f"audio_tower.proj{number}"  # transformers', and Qwen's
        yield Either(*(linear(name, f"mm.a.mlp.{number}", (rows, hidden), bias=True, steps=steps) for name in names))


AUDIO: Encoder[Qwen3AudioConfig] = Encoder(
    modality="audio",
    target="qwen3a",
    modules=("audio_tower", "multi_modal_projector"),
    config=Qwen3ASRAudioConfig,
    keys=whisper_encoder.KEYS,
    preprocessing=preprocessing,
    rules=rules,
)
PROJECTORS = [Projector(architectures=wrappers.QWEN3_ASR.architectures, encoders=(AUDIO,))]
