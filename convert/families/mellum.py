"""Mellum 2: Qwen3-MoE with sliding windows, whose RoPE has its own base and is never scaled."""

from collections.abc import Iterator
from dataclasses import dataclass

from ...formats.metadata import Metadata
from ..family import Family, classes
from ..mapping import decoder, experts, patterns
from ..mapping.config import unsupported
from ..mapping.header import Header, Settings
from ..mapping.patterns import FULL, SLIDING
from ..mapping.rope import Rope
from ..mapping.rules import Drop, Rule
from .olmo3 import Olmo3Config

SLIDING_BASE = 10000.0


@dataclass(frozen=True, kw_only=True)
class MellumConfig(Olmo3Config):
    ALIASES = {"num_experts": ("num_local_experts",)}

    vocab_size: int = 98304
    hidden_size: int = 2304
    intermediate_size: int = 7168
    num_hidden_layers: int = 28
    num_key_value_heads: int | None = 4
    head_dim: int | None = 128
    max_position_embeddings: int = 131072
    rms_norm_eps: float = 1e-6
    sliding_window: int | None = 1024
    mlp_layer_types: list[str] | None = None
    num_experts: int = 64
    num_experts_per_tok: int = 8
    moe_intermediate_size: int = 896
    norm_topk_prob: bool = True


def metadata(c: MellumConfig) -> Metadata:
    if not {*(c.mlp_layer_types or ())} <= {"sparse"}:
        raise unsupported("mlp_layer_types has dense layers", "llama.cpp needs experts in every layer")
    kinds = patterns.checked_types(c.layer_types, c.num_hidden_layers, SLIDING) if c.layer_types else []
    if SLIDING not in kinds:
        return decoder.rope_metadata(c)
    outside = {"rope_theta": SLIDING_BASE, "max_position_embeddings": c.max_position_embeddings}
    local = Rope.merge(outside, c.rope_of(SLIDING))
    local.require(rope_type="default", partial_rotary_factor=1)
    windows = patterns.listed_windows(c.sliding_window, kinds) | {"rope.freq_base_swa": local.rope_theta}
    return decoder.rope_metadata(c) | windows


def rules(c: MellumConfig) -> Iterator[Rule]:
    yield Drop(r"^mtp\.", "Mellum's MTP layer is not converted", warns=True)
    yield from decoder.embeddings_and_head(c, always_head=True)
    yield from decoder.layers(
        c,
        *decoder.pre_norms(c),
        *decoder.attention(c),
        *decoder.head_norms(c),
        *experts.routed(c.num_experts, c.hidden_size, c.moe_intermediate_size),
    )


def restore(file: Header) -> Settings:
    experts.require_gating(file, experts.SOFTMAX)
    settings = decoder.restore(file) | patterns.restore_listed(file)
    plain = {"rope_type": "default", "rope_theta": settings.pop("rope_theta")}
    local = plain | {"rope_theta": file.real("rope.freq_base_swa", plain["rope_theta"])}
    by_kind = {FULL: plain | settings.pop("rope_scaling"), SLIDING: local}
    return settings | {"rope_parameters": by_kind, "norm_topk_prob": file.get("expert_weights_norm", bool, True)}


FAMILIES = [
    Family(
        name="Mellum",
        architectures=classes("mellum", "Mellum"),
        target="mellum",
        config=MellumConfig,
        keys=decoder.KEYS | experts.KEYS | experts.WIDTH | {"expert_weights_norm": "norm_topk_prob"},
        metadata=metadata,
        rules=rules,
        restore=restore,
    )
]
