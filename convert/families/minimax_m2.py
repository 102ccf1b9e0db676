"""MiniMax-M2: Mixtral with a sigmoid router, partial RoPE, and queries and keys normalized across all heads."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from typing import Any

from ...formats.metadata import Metadata
from ..family import Family, classes
from ..mapping import decoder, experts, rope
from ..mapping.header import Header, Settings
from ..mapping.rules import Either, Group, Rule, Weight
from . import mixtral


@dataclass(frozen=True, kw_only=True)
class MiniMaxM2Config(mixtral.MixtralConfig):
    FIXED = {"hidden_act": "silu", "attention_bias": False}
    HARMLESS = ("attn_type_list|qk_norm_type|use_(mtp|routing_bias)|(mlp|shared)_intermediate_size",)  # in the weights
    ASSUMED = {"scoring_func": "sigmoid", "use_qk_norm": True} | {
        f"layernorm_{part}_beta": 1 for part in ("full_attention", "linear_attention", "mlp")
    }
    ROPE_TYPES = rope.BASIC_TYPES

    vocab_size: int = 200064
    hidden_size: int = 3072
    intermediate_size: int = 1536
    num_hidden_layers: int = 62
    num_attention_heads: int = 48
    head_dim: int | None = 128
    max_position_embeddings: int = 196608
    rms_norm_eps: float = 1e-6
    rope_theta: float = 5e6
    rotary_dim: int | None = None
    num_local_experts: int = 256
    num_experts_per_tok: int = 8

    @property
    def stated_rope(self) -> Mapping[str, Any]:
        stated = super().stated_rope
        if self.rotary_dim is None or self.partial_rotary_factor != 1 or stated.get("partial_rotary_factor"):
            return stated
        return {**stated, "partial_rotary_factor": self.rotary_dim / self.head_size}


def metadata(c: MiniMaxM2Config) -> Metadata:
    return decoder.without_window(c, c.sliding_window) | {"expert_gating_func": experts.SIGMOID}


def feed_forward(c: MiniMaxM2Config, module: str) -> Rule:
    bias = Weight(f"{module}.e_score_correction_bias", "exp_probs_b.bias", (c.num_local_experts,))
    return Group("", "", (mixtral.feed_forward(c, module), bias))


def rules(c: MiniMaxM2Config) -> Iterator[Rule]:
    yield from decoder.embeddings_and_head(c, always_head=True)
    yield from decoder.layers(
        c,
        *decoder.pre_norms(c),
        *decoder.attention(c),
        decoder.norm("self_attn.q_norm", "attn_q_norm", c.num_attention_heads * c.head_size),
        decoder.norm("self_attn.k_norm", "attn_k_norm", c.kv_heads * c.head_size),
        Either(feed_forward(c, "block_sparse_moe"), feed_forward(c, "mlp")),
    )


def restore(file: Header) -> Settings:
    experts.require_gating(file, experts.SIGMOID)
    return decoder.restore(file)


FAMILIES = [
    Family(
        name="MiniMax-M2",
        architectures=classes("minimax_m2", "MiniMaxM2"),
        target="minimax-m2",
        config=MiniMaxM2Config,
        keys=decoder.KEYS | experts.LOCAL_KEYS,
        metadata=metadata,
        rules=rules,
        restore=restore,
    )
]
