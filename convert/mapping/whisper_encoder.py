"""Whisper's encoder, as the audio tower of a language model."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import ClassVar

import numpy as np

from ...formats.metadata import Metadata
from ...quant.errors import warn
from . import sounds
from .decoder import layer_norm, linear
from .rules import Computed, Group, Rule, Weight
from .steps import Reshape
from .towers import TowerConfig

POSITIONS = 1500
"""In 30 seconds, which is the only length that llama.cpp encodes."""

_KERNEL = 3
_LONGEST_TIMESCALE = 10000
_MAX_MEL_BINS = 256
_MAX_COMPUTED_WIDTH = 4096


@dataclass(frozen=True, kw_only=True)
class WhisperEncoderConfig(TowerConfig):
    ALIASES = {
        "hidden_size": ("d_model",),
        "intermediate_size": ("encoder_ffn_dim",),
        "num_hidden_layers": ("encoder_layers",),
        "num_attention_heads": ("encoder_attention_heads",),
    }
    FIXED = {"activation_function": "gelu", "max_source_positions": POSITIONS}
    # The encoder uses none of them.
    HARMLESS: ClassVar[tuple[str, ...]] = ("vocab_size", "scale_embedding", "head_dim", "num_key_value_heads")

    hidden_size: int = 1280
    intermediate_size: int = 5120
    num_hidden_layers: int = 32
    num_attention_heads: int = 20
    num_mel_bins: int = 128
    max_source_positions: int = POSITIONS
    activation_function: str = "gelu"

    def __post_init__(self) -> None:
        self.require_at_most("num_mel_bins", _MAX_MEL_BINS)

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


def spectrogram(c: WhisperEncoderConfig) -> dict[str, object]:
    """As llama.cpp computes it, in the feature extractor's terms."""
    return {"feature_size": c.num_mel_bins, "n_fft": 400, "hop_length": 160}


def preprocessing(c: WhisperEncoderConfig, folders: Sequence[Path]) -> Metadata:
    return sounds.require_built_in(folders, spectrogram(c) | {"chunk_length": 30})


def warn_of_silence() -> None:
    cause = "llama.cpp pads a sound to 30 seconds and encodes the silence too, which transformers masks and leaves out"
    warn("runtime-differs", "--mmproj", cause)


def convolutions(c: WhisperEncoderConfig, module: str) -> Iterator[Rule]:
    hidden = c.hidden_size
    for number, channels in enumerate((c.num_mel_bins, hidden), 1):
        kernel = Weight("weight", "weight", (hidden, channels, _KERNEL))
        bias = Weight("bias", "bias", (hidden,), [Reshape((hidden, 1))])  # added along time
        yield Group(f"{module}.conv{number}.", f"a.conv1d.{number}.", (kernel, bias))


def sinusoids(c: WhisperEncoderConfig, positions: int) -> Rule:
    """Whisper's position embeddings, for the towers that compute them and store none."""
    c.require_multiple("hidden_size", 2)
    c.require_at_most("hidden_size", _MAX_COMPUTED_WIDTH)
    angles = np.outer(np.arange(positions), np.geomspace(1, 1 / _LONGEST_TIMESCALE, c.hidden_size // 2))
    return Computed("a.position_embd.weight", np.hstack([np.sin(angles), np.cos(angles)]))


def layers(c: WhisperEncoderConfig, module: str, *, key_bias: bool = False) -> Iterator[Rule]:
    c.require_multiple("hidden_size", c.num_attention_heads)
    hidden, width = c.hidden_size, c.intermediate_size
    block = (
        layer_norm("self_attn_layer_norm", "ln1", hidden),
        *(
            linear(f"self_attn.{part}_proj", f"attn_{part}", (hidden, hidden), bias=key_bias or part != "k")
            for part in ("q", "k", "v", "out")
        ),
        layer_norm("final_layer_norm", "ln2", hidden),
        linear("fc1", "ffn_up", (width, hidden), bias=True),
        linear("fc2", "ffn_down", (hidden, width), bias=True),
    )
    return (Group(f"{module}.layers.{n}.", f"a.blk.{n}.", block) for n in range(c.num_hidden_layers))


def rules(c: WhisperEncoderConfig, module: str) -> Iterator[Rule]:
    yield from convolutions(c, module)
    yield linear(f"{module}.embed_positions", "a.position_embd", (POSITIONS, c.hidden_size))
    yield from layers(c, module)
    yield layer_norm(f"{module}.layer_norm", "a.post_ln", c.hidden_size)
