"""OLMo 2, whose norms follow its blocks, and OLMoE. Both normalize queries and keys across all heads."""

from collections.abc import Iterator
from dataclasses import dataclass

from ..family import Family, classes
from ..mapping import decoder, experts
from ..mapping.rules import Rule


@dataclass(frozen=True, kw_only=True)
class Olmo2Config(decoder.DecoderConfig):
    FIXED = decoder.DecoderConfig.FIXED | {"attention_bias": False}

    vocab_size: int = 50304
    rms_norm_eps: float = 1e-5


@dataclass(frozen=True, kw_only=True)
class OlmoeConfig(Olmo2Config):
    ALIASES = {"num_experts": ("num_local_experts",)}
    FIXED = Olmo2Config.FIXED | {"clip_qkv": None, "norm_topk_prob": False}

    hidden_size: int = 2048
    intermediate_size: int = 2048
    num_hidden_layers: int = 16
    num_attention_heads: int = 16
    max_position_embeddings: int = 4096
    clip_qkv: float | None = None
    num_experts: int = 64
    num_experts_per_tok: int = 8
    norm_topk_prob: bool = False


POST_NORMS = {"post_attention_layernorm": "post_attention_norm", "post_feedforward_layernorm": "post_ffw_norm"}


def model(c: Olmo2Config, *rest: Rule) -> Iterator[Rule]:
    c.require_heads_fill_width()
    yield from decoder.embeddings_and_head(c, always_head=True)
    yield from decoder.layers(
        c,
        *decoder.attention(c),
        decoder.norm("self_attn.q_norm", "attn_q_norm", c.hidden_size),
        decoder.norm("self_attn.k_norm", "attn_k_norm", c.kv_heads * c.head_size),
        *rest,
    )


def olmo2_rules(c: Olmo2Config) -> Iterator[Rule]:
    return model(c, *decoder.norms(POST_NORMS, c.hidden_size), *decoder.mlp("mlp", c.hidden_size, c.intermediate_size))


def olmoe_rules(c: OlmoeConfig) -> Iterator[Rule]:
    c.require(kv_heads=c.num_attention_heads)
    return model(c, *decoder.pre_norms(c), *experts.routed(c.num_experts, c.hidden_size, c.intermediate_size))


FAMILIES = [
    Family(
        name="OLMo 2",
        architectures=classes("olmo2", "Olmo2"),
        target="olmo2",
        config=Olmo2Config,
        keys=decoder.KEYS,
        metadata=decoder.rope_metadata,
        rules=olmo2_rules,
        restore=decoder.restore,
        recognises=lambda file: not file.count("attention.sliding_window", 0),
    ),
    Family(
        name="OLMoE",
        architectures=classes("olmoe", "Olmoe"),
        target="olmoe",
        config=OlmoeConfig,
        keys=decoder.KEYS | experts.KEYS,
        metadata=decoder.rope_metadata,
        rules=olmoe_rules,
        restore=decoder.restore,
    ),
]
