"""Whisper's encoder, as the audio tower of a language model."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path

from ...formats.metadata import Metadata
from . import sounds
from .decoder import layer_norm, linear
from .rules import Group, Rule, Weight
from .steps import Reshape
from .towers import TowerConfig

POSITIONS = 1500
"""In 30 seconds, which is the only length that llama.cpp encodes."""

_KERNEL = 3
_MAX_MEL_BINS = 256


@dataclass(frozen=True, kw_only=True)
class WhisperEncoderConfig(TowerConfig):
    ALIASES = {
        "hidden_size": ("d_model",),
        "intermediate_size": ("encoder_ffn_dim",),
        "num_hidden_layers": ("encoder_layers",),
        "num_attention_heads": ("encoder_attention_heads",),
    }
    FIXED = {"activation_function": "gelu", "max_source_positions": POSITIONS}
    HARMLESS = ("vocab_size", "scale_embedding", "head_dim", "num_key_value_heads")  # the encoder uses none of them

    hidden_size: int = 1280
    intermediate_size: int = 5120
    num_hidden_layers: int = 32
    num_attention_heads: int = 20
    num_mel_bins: int = 128
    max_source_positions: int = POSITIONS
    activation_function: str = "gelu"

    @property
    def eps(self) -> float:
        return 1e-5


KEYS = {
    "audio.block_count": "num_hidden_layers",
    "audio.embedding_length": "hidden_size",
    "audio.feed_forward_length": "intermediate_size",
    "audio.attention.head_count": "num_attention_heads",
    "audio.attention.layer_norm_epsilon": "eps",
    "audio.num_mel_bins": "num_mel_bins",
    "audio.projection_dim": "text_hidden_size",
}


def preprocessing(c: WhisperEncoderConfig, folders: Sequence[Path]) -> Metadata:
    spectrogram = {"feature_size": c.num_mel_bins, "n_fft": 400, "hop_length": 160, "chunk_length": 30}
    return sounds.require_built_in(folders, spectrogram)


def layer(c: WhisperEncoderConfig) -> Iterator[Rule]:
    hidden, width = c.hidden_size, c.intermediate_size
    yield layer_norm("self_attn_layer_norm", "ln1", hidden)
    for part in ("q", "k", "v", "out"):
        yield linear(f"self_attn.{part}_proj", f"attn_{part}", (hidden, hidden), bias=part != "k")
    yield layer_norm("final_layer_norm", "ln2", hidden)
    yield linear("fc1", "ffn_up", (width, hidden), bias=True)
    yield linear("fc2", "ffn_down", (hidden, width), bias=True)


def rules(c: WhisperEncoderConfig, module: str) -> Iterator[Rule]:
    c.require_multiple("hidden_size", c.num_attention_heads)
    c.require_at_most("num_mel_bins", _MAX_MEL_BINS)
    hidden, block = c.hidden_size, tuple(layer(c))
    for number, channels in enumerate((c.num_mel_bins, hidden), 1):
        kernel = Weight("weight", "weight", (hidden, channels, _KERNEL))
        bias = Weight("bias", "bias", (hidden,), [Reshape((hidden, 1))])  # added along time
        yield Group(f"{module}.conv{number}.", f"a.conv1d.{number}.", (kernel, bias))
    yield linear(f"{module}.embed_positions", "a.position_embd", (POSITIONS, hidden))
    yield from (Group(f"{module}.layers.{n}.", f"a.blk.{n}.", block) for n in range(c.num_hidden_layers))
    yield layer_norm(f"{module}.layer_norm", "a.post_ln", hidden)
