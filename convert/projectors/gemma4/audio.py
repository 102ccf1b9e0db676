"""Gemma 4's audio tower: a conformer, after two convolutions that subsample the spectrogram."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from pathlib import Path

from ....formats.metadata import Metadata
from ...mapping import decoder, sounds, towers, whisper_encoder
from ...mapping.config import invalid
from ...mapping.rules import Group, Rule, Weight
from ...mapping.steps import Reshape, Softplus
from ...projector import Encoder
from .parts import clippable

SPECTROGRAM = {
    "frame_length_ms": 20,
    "hop_length_ms": 10,
    "frame_length": 320,
    "hop_length": 160,
    "fft_overdrive": False,
    "min_frequency": 0,
    "max_frequency": 8000,
    "preemphasis": 0,
    "input_scale_factor": 1,
    "mel_floor": 1e-3,
    "per_bin_mean": None,
    "per_bin_stddev": None,
}
NORMS = {
    "norm_pre_attn": "attn_pre_norm",
    "norm_post_attn": "attn_post_norm",
    "norm_out": "ln2",
    # llama.cpp has the names of these two the other way round.
    "lconv1d.pre_layer_norm": "conv_norm",
    "lconv1d.conv_norm": "norm_conv",
}


@dataclass(frozen=True, kw_only=True)
class Gemma4AudioConfig(towers.TowerConfig):
    FIXED = {
        "hidden_act": "silu",
        "residual_weight": 0.5,
        "attention_chunk_size": 12,
        "attention_context_left": 13,
        "attention_context_right": 0,
        "attention_logit_cap": 50.0,
        "rms_norm_eps": 1e-6,
    }
    ASSUMED = {"attention_invalid_logits_value": -1e9, "gradient_clipping": 1e10}

    hidden_size: int = 1024
    num_hidden_layers: int = 12
    num_attention_heads: int = 8
    hidden_act: str = "silu"
    subsampling_conv_channels: list[int] = field(default_factory=lambda: [128, 32])
    conv_kernel_size: int = 5
    residual_weight: float = 0.5
    attention_chunk_size: int = 12
    attention_context_left: int = 13
    attention_context_right: int = 0
    attention_logit_cap: float = 50.0
    use_clipped_linears: bool = True
    rms_norm_eps: float = 1e-6
    output_proj_dims: int = 1536

    def __post_init__(self) -> None:
        if len(self.subsampling_conv_channels) != 2:
            raise invalid(f"subsampling_conv_channels is {self.subsampling_conv_channels!r:.60}", "it needs two values")

    @property
    def intermediate_size(self) -> int:
        return 4 * self.hidden_size

    @property
    def num_mel_bins(self) -> int:
        """transformers sizes the projection after the convolutions as if their first had a channel for each bin."""
        return self.subsampling_conv_channels[0]


def preprocessing(c: Gemma4AudioConfig, folders: Sequence[Path]) -> Metadata:
    return sounds.require_built_in(folders, SPECTROGRAM | {"feature_size": c.num_mel_bins})


def layer(c: Gemma4AudioConfig) -> Iterator[Rule]:
    hidden, width, is_clipped = c.hidden_size, c.intermediate_size, c.use_clipped_linears
    yield from decoder.norms(NORMS, hidden)
    for source, suffix in {"feed_forward1": "", "feed_forward2": "_1"}.items():
        yield decoder.norm(f"{source}.pre_layer_norm", f"ffn_norm{suffix}", hidden)
        yield clippable(f"{source}.ffw_layer_1", f"ffn_up{suffix}", (width, hidden), is_clipped)
        yield clippable(f"{source}.ffw_layer_2", f"ffn_down{suffix}", (hidden, width), is_clipped)
        yield decoder.norm(f"{source}.post_layer_norm", f"ffn_post_norm{suffix}", hidden)
    for source, target in {"q_proj": "attn_q", "k_proj": "attn_k", "v_proj": "attn_v", "post": "attn_out"}.items():
        yield clippable(f"self_attn.{source}", target, (hidden, hidden), is_clipped)
    yield decoder.linear("self_attn.relative_k_proj", "attn_k_rel", (hidden, hidden))
    yield Weight("self_attn.per_dim_scale", "per_dim_scale.weight", (hidden // c.num_attention_heads,), [Softplus()])
    yield clippable("lconv1d.linear_start", "conv_pw1", (2 * hidden, hidden), is_clipped)
    kernel = c.conv_kernel_size
    yield Weight("lconv1d.depthwise_conv1d.weight", "conv_dw.weight", (hidden, 1, kernel), [Reshape((hidden, kernel))])
    yield clippable("lconv1d.linear_end", "conv_pw2", (hidden, hidden), is_clipped)


def subsampling(c: Gemma4AudioConfig) -> Iterator[Rule]:
    first, second = c.subsampling_conv_channels
    for number, (outputs, inputs) in enumerate([(first, 1), (second, first)]):
        yield Weight(f"layer{number}.conv.weight", f"conv1d.{number}.weight", (outputs, inputs, 3, 3))
        yield decoder.norm(f"layer{number}.norm", f"conv1d.{number}.norm", outputs)
    yield decoder.linear("input_proj_linear", "input_projection", (c.hidden_size, c.num_mel_bins // 4 * second))


def rules(c: Gemma4AudioConfig) -> Iterator[Rule]:
    c.require_multiple("hidden_size", c.num_attention_heads)
    block, output = tuple(layer(c)), c.output_proj_dims
    yield Group("audio_tower.subsample_conv_projection.", "a.", subsampling(c))
    yield from (Group(f"audio_tower.layers.{n}.", f"a.blk.{n}.", block) for n in range(c.num_hidden_layers))
    yield decoder.linear("audio_tower.output_proj", "a.pre_encode.out", (output, c.hidden_size), bias=True)
    yield decoder.linear("embed_audio.embedding_projection", "mm.a.input_projection", (c.text_hidden_size, output))


ENCODER = Encoder(
    modality="audio",
    target="gemma4a",
    modules=("audio_tower", "embed_audio"),
    applies=bool,
    config=Gemma4AudioConfig,
    keys=whisper_encoder.KEYS | {"audio.attention.layer_norm_epsilon": "rms_norm_eps"},
    preprocessing=preprocessing,
    rules=rules,
)
