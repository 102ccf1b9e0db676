"""Gemma 4's unified 12B, which has no towers: patches of pixels and frames of samples are projected as they are."""

from collections.abc import Iterator
from dataclasses import dataclass

from ....formats.metadata import Metadata
from ...mapping import decoder, sounds, towers
from ...mapping.rules import Group, Rename, Rule, Weight
from ...mapping.steps import Deinterleave, Reshape
from ...projector import Encoder
from .parts import image_keys

FRAME = 640
"""The samples in a token of sound."""


@dataclass(frozen=True, kw_only=True)
class UnifiedVisionConfig(towers.TowerConfig):
    HARMLESS = ("model_patch_size", "num_soft_tokens", "output_proj_dims")

    patch_size: int = 16
    pooling_kernel_size: int = 3
    mm_embed_dim: int = 3840
    mm_posemb_size: int = 1120
    rms_norm_eps: float = 1e-6

    @property
    def side(self) -> int:
        """Of one token, in pixels."""
        return self.patch_size * self.pooling_kernel_size


@dataclass(frozen=True, kw_only=True)
class UnifiedAudioConfig(towers.TowerConfig):
    ALIASES = {"audio_embed_dim": ("hidden_size", "output_proj_dims", "audio_samples_per_token")}
    FIXED = {"audio_embed_dim": FRAME, "rms_norm_eps": 1e-6}

    audio_embed_dim: int = FRAME
    rms_norm_eps: float = 1e-6


def without_layers(modality: str) -> Metadata:
    return {f"{modality}.{key}": 0 for key in ("block_count", "feed_forward_length", "attention.head_count")}


def vision_rules(c: UnifiedVisionConfig) -> Iterator[Rule]:
    width, values, positions = c.mm_embed_dim, 3 * c.side**2, c.mm_posemb_size
    for_vector = towers.channels_first(1, c.side, (values,))
    for_matrix = towers.channels_first(width, c.side, (width, values))
    table_for_each_axis = [Reshape((2 * positions, width)), Deinterleave((1, 1)), Reshape((2, positions, width))]
    embedder = (
        *(Weight(f"patch_ln1.{part}", f"patch_norm.1.{part}", (values,), for_vector) for part in ("weight", "bias")),
        Weight("patch_dense.weight", "patch_embd.weight", (width, values), for_matrix),
        Weight("patch_dense.bias", "patch_embd.bias", (width,)),
        decoder.layer_norm("patch_ln2", "patch_norm.2", width),
        Weight("pos_embedding", "position_embd.weight", (positions, 2, width), table_for_each_axis),
        decoder.layer_norm("pos_norm", "patch_norm.3", width),
    )
    yield Rename(r"^(vision_embedder|embed_vision\.multimodal_embedder)\.", "embed_vision.")
    yield Group("embed_vision.", "v.", embedder)
    yield decoder.linear("embed_vision.embedding_projection", "mm.input_projection", (c.text_hidden_size, width))


def audio_rules(c: UnifiedAudioConfig) -> Iterator[Rule]:
    yield decoder.linear("embed_audio.embedding_projection", "mm.a.input_projection", (c.text_hidden_size, FRAME))


VISION = Encoder(
    modality="vision",
    target="gemma4uv",
    modules=("vision_embedder", "embed_vision"),
    applies=bool,
    config=UnifiedVisionConfig,
    keys={
        "vision.embedding_length": "mm_embed_dim",
        "vision.attention.layer_norm_epsilon": "rms_norm_eps",
        "vision.image_size": "side",
        "vision.patch_size": "patch_size",
        "vision.projector.scale_factor": "pooling_kernel_size",
        "vision.projection_dim": "text_hidden_size",
    },
    metadata=lambda _: without_layers("vision"),
    preprocessing=image_keys,
    rules=vision_rules,
)
AUDIO = Encoder(
    modality="audio",
    target="gemma4ua",
    modules=("embed_audio",),
    applies=bool,
    config=UnifiedAudioConfig,
    keys={
        "audio.embedding_length": "audio_embed_dim",
        "audio.num_mel_bins": "audio_embed_dim",
        "audio.attention.layer_norm_epsilon": "rms_norm_eps",
        "audio.projection_dim": "text_hidden_size",
    },
    metadata=lambda _: without_layers("audio"),
    preprocessing=lambda _, folders: sounds.require_built_in(folders, {"audio_samples_per_token": FRAME}),
    rules=audio_rules,
)
