"""DBRX: LayerNorm, clipped queries, keys and values, and experts that lie end to end in one matrix."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from typing import Any

from ...formats.metadata import Metadata
from ..family import Family
from ..mapping import classic, decoder, experts
from ..mapping.config import MAX_EXPERTS, Config, read_section
from ..mapping.rules import Rule, Weight
from ..mapping.steps import Reshape, Transpose

EPSILON = 1e-5


@dataclass(frozen=True, kw_only=True)
class Attention(Config):
    kv_n_heads: int = 1
    clip_qkv: float | None = None
    rope_theta: float | None = None


@dataclass(frozen=True, kw_only=True)
class Experts(Config):
    FIXED = {"ffn_act_fn": (None, {"name": "silu"}), "moe_normalize_expert_weights": 1}
    HARMLESS = ("hidden_size|moe_jitter_eps",)
    ASSUMED = {"uniform_expert_assignment": False}

    ffn_hidden_size: int = 3584
    moe_num_experts: int = 4
    moe_top_k: int = 1
    ffn_act_fn: dict[str, Any] | None = field(default_factory=lambda: {"name": "silu"})
    moe_normalize_expert_weights: float | None = 1.0

    def __post_init__(self) -> None:
        self.require_positive("ffn_hidden_size", "moe_num_experts", "moe_top_k")
        self.require_at_most("moe_num_experts", MAX_EXPERTS)
        self.require_at_most("moe_top_k", self.moe_num_experts)


@dataclass(frozen=True, kw_only=True)
class DbrxConfig(decoder.DecoderConfig):
    ALIASES = {
        "hidden_size": ("d_model",),
        "num_hidden_layers": ("n_layers",),
        "num_attention_heads": ("n_heads",),
        "max_position_embeddings": ("max_seq_len",),
    }
    FIXED = {"rotary_fraction": 1, "tie_word_embeddings": False}
    STATED_AS = {**decoder.DecoderConfig.STATED_AS, "attention": "attn_config", "experts": "ffn_config"}

    hidden_size: int = 2048
    num_hidden_layers: int = 24
    num_attention_heads: int = 16
    attn_config: dict[str, Any] | None = None
    ffn_config: dict[str, Any] | None = None

    @property
    def attention(self) -> Attention:
        return read_section(Attention, "attn_config", self.attn_config)

    @property
    def experts(self) -> Experts:
        return read_section(Experts, "ffn_config", self.ffn_config)

    @property
    def kv_heads(self) -> int:
        return self.attention.kv_n_heads

    @property
    def stated_rope(self) -> Mapping[str, Any]:
        """The published config has the base in `attn_config`."""
        stated = super().stated_rope
        return {**stated, "rope_theta": stated.get("rope_theta") or self.attention.rope_theta}

    def unknown_keys(self, raw: Mapping[str, Any]) -> dict[str, Any]:
        unknown = super().unknown_keys(raw) | self.attention.unknown_keys_in("attn_config", self.attn_config)
        if self.attention.rope_theta not in (None, self.rope.rope_theta):
            unknown["attn_config.rope_theta"] = self.attention.rope_theta
        return unknown | self.experts.unknown_keys_in("ffn_config", self.ffn_config)


KEYS = {key: name for key, name in decoder.KEYS.items() if name not in ("intermediate_size", "rms_norm_eps")}


def metadata(c: DbrxConfig) -> Metadata:
    return decoder.rope_metadata(c) | {
        "feed_forward_length": c.experts.ffn_hidden_size,
        "expert_count": c.experts.moe_num_experts,
        "expert_used_count": c.experts.moe_top_k,
        classic.EPSILON: EPSILON,
        classic.CLAMP: c.attention.clip_qkv or 0.0,
    }


def block(c: DbrxConfig) -> Iterator[Rule]:
    hidden, count, width = c.hidden_size, c.experts.moe_num_experts, c.experts.ffn_hidden_size
    stored, stack = (count * width, hidden), Reshape((count, width, hidden))
    yield from decoder.norms(
        {"norm_attn_norm.norm_1": "attn_norm", "norm_attn_norm.norm_2": "attn_output_norm"}, hidden
    )
    yield decoder.linear("norm_attn_norm.attn.Wqkv", "attn_qkv", (hidden + 2 * c.kv_heads * c.head_size, hidden))
    yield decoder.linear("norm_attn_norm.attn.out_proj", "attn_output", (hidden, hidden))
    yield experts.router("ffn.router.layer", count, hidden)
    yield Weight("ffn.experts.mlp.w1", "ffn_gate_exps.weight", stored, [stack])
    yield Weight("ffn.experts.mlp.v1", "ffn_up_exps.weight", stored, [stack])
    yield Weight("ffn.experts.mlp.w2", "ffn_down_exps.weight", stored, [stack, Transpose()])


def rules(c: DbrxConfig) -> Iterator[Rule]:
    c.require_heads_fill_width()
    yield from classic.embeddings_and_head("transformer.wte", (c.vocab_size, c.hidden_size), tied=False)
    yield decoder.norm("transformer.norm_f", "output_norm", c.hidden_size)
    yield from classic.layers("transformer.blocks", c.num_hidden_layers, *block(c))


FAMILIES = [
    Family(
        name="DBRX",
        architectures=("dbrx", "DbrxForCausalLM"),
        target="dbrx",
        config=DbrxConfig,
        keys=KEYS,
        metadata=metadata,
        rules=rules,
    )
]
