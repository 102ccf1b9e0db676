"""Qwen2-VL's vision tower, which later Qwens and GLM-4V vary: images of any size, 2D RoPE, patches merged 2 by 2."""

from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Any, ClassVar

from ...formats.metadata import Metadata
from .config import Config, unsupported
from .decoder import linear
from .rules import Group, Rule, Split, Weight
from .steps import Reshape
from .towers import ACTIVATIONS, TowerConfig

MERGED_PATCHES = 4
FRAMES = 2
"""A patch spans two frames of a video, or an image twice."""

_ROPE = {"rope_type": "axial", "rope_theta": 10000}


@dataclass(frozen=True, kw_only=True)
class VitConfig(TowerConfig):
    ALIASES = {"in_channels": ("in_chans",), "depth": ("num_hidden_layers",), "num_heads": ("num_attention_heads",)}
    FIXED = {"hidden_act": tuple(ACTIVATIONS), "in_channels": 3, "spatial_merge_size": 2, "temporal_patch_size": FRAMES}
    HARMLESS: ClassVar[tuple[str, ...]] = ("out_hidden_size", "spatial_patch_size", "tokens_per_second")

    depth: int = 32
    hidden_size: int
    hidden_act: str
    num_heads: int = 16
    in_channels: int = 3
    patch_size: int = 14
    spatial_merge_size: int = 2
    temporal_patch_size: int = FRAMES
    rope_parameters: dict[str, Any] | None = None

    def __post_init__(self) -> None:
        self.require_positive("num_heads", "patch_size")
        self.require_multiple("hidden_size", 4 * self.num_heads)  # a head has pairs for rows, and as many for columns
        if _ROPE | (self.rope_parameters or {}) != _ROPE:
            cause = f"rope_parameters is {self.rope_parameters!r:.80}"
            raise unsupported(cause, f"for this architecture the runtime has only {_ROPE}")

    @property
    def norm_eps(self) -> float:
        return 1e-6

    @property
    def token_side(self) -> int:
        """In pixels."""
        return self.patch_size * self.spatial_merge_size


@dataclass(frozen=True, kw_only=True)
class DeepStack(Config):
    """The blocks whose outputs Qwen3-VL's text model takes too."""

    deepstack_visual_indexes: list[int] = field(default_factory=lambda: [8, 16, 24])


KEYS = {
    "vision.block_count": "depth",
    "vision.embedding_length": "hidden_size",
    "vision.feed_forward_length": "intermediate_size",
    "vision.attention.head_count": "num_heads",
    "vision.attention.layer_norm_epsilon": "norm_eps",
    "vision.image_size": "token_side",  # llama.cpp requires the key, though these towers have no one size
    "vision.patch_size": "patch_size",
    "vision.spatial_merge_size": "spatial_merge_size",
    "vision.projection_dim": "text_hidden_size",
}


def metadata(c: VitConfig) -> Metadata:
    return ACTIVATIONS[c.hidden_act]


def patch_embedding(c: VitConfig, *, bias: bool) -> Iterator[Rule]:
    """llama.cpp has a 2D convolution for each frame, in place of the 3D one."""
    channels, side = (c.hidden_size, c.in_channels), c.patch_size
    kernels = {"v.patch_embd.weight": side, "v.patch_embd.weight.1": side}
    stacked = [Reshape((*channels, FRAMES * side, side))]
    yield Split("visual.patch_embed.proj.weight", kernels, (*channels, FRAMES, side, side), steps=stacked)
    if bias:
        yield Weight("visual.patch_embed.proj.bias", "v.patch_embd.bias", (c.hidden_size,))


def blocks(c: VitConfig, *rules: Rule) -> Iterator[Rule]:
    return (Group(f"visual.blocks.{number}.", f"v.blk.{number}.", rules) for number in range(c.depth))


def split_attention(c: VitConfig) -> Iterator[Rule]:
    hidden = c.hidden_size
    for part, shape in (("weight", (3 * hidden, hidden)), ("bias", (3 * hidden,))):
        yield Split(f"attn.qkv.{part}", {f"attn_{role}.{part}": hidden for role in "qkv"}, shape, axis=0)
    yield linear("attn.proj", "attn_out", (hidden, hidden), bias=True)


def fused_attention(c: VitConfig, *, qkv_bias: bool = True, output_bias: bool = True) -> Iterator[Rule]:
    yield linear("attn.qkv", "attn_qkv", (3 * c.hidden_size, c.hidden_size), bias=qkv_bias)
    yield linear("attn.proj", "attn_out", (c.hidden_size, c.hidden_size), bias=output_bias)


def merger(c: VitConfig, first: tuple[str, str], second: tuple[str, str]) -> Iterator[Rule]:
    """The MLP from merged patches to a token. Each of its matrices is given as a source and a target."""
    merged = MERGED_PATCHES * c.hidden_size
    yield linear(*first, (merged, merged), bias=True)
    yield linear(*second, (c.text_hidden_size, merged), bias=True)
