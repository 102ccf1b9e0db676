"""Gemma 2: norms on both sides of each block, sliding windows in every other layer, and capped logits."""

import math
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from typing import Any, ClassVar

from ...formats.metadata import Metadata
from ..family import Family, classes
from ..mapping import decoder, patterns
from ..mapping.config import checked, invalid, unsupported
from ..mapping.header import Header, Settings
from ..mapping.rope import Rope
from ..mapping.rules import Drop, Rename, Rule
from ..mapping.steps import Add, Scale, Step

PLUS_ONE = (Add(1),)
"""Norms are stored as their difference from one."""
FOLDED_SCALAR = "attention.folded_query_pre_attn_scalar"
"""A key of our own, which llama.cpp passes over. Without it, an adapter would be added to queries of another scale."""
NORMS = decoder.NORMS_BY_PLACE | {
    "pre_feedforward_layernorm": "ffn_norm",
    "post_feedforward_layernorm": "post_ffw_norm",
}


@dataclass(frozen=True, kw_only=True)
class GemmaConfig(decoder.DecoderConfig):
    """What all generations share."""

    FIXED = {
        "hidden_activation": ("gelu_pytorch_tanh", "gelu_new"),
        "attention_bias": False,
        "use_bidirectional_attention": (None, False, "vision"),
    }
    HARMLESS: ClassVar[tuple[str, ...]] = ("sliding_window_size",)  # the first configs state it twice
    ROPE_BY_KIND: ClassVar[bool] = False

    hidden_size: int = 2304
    intermediate_size: int = 9216
    num_hidden_layers: int = 26
    num_attention_heads: int = 8
    num_key_value_heads: int | None = 4
    head_dim: int | None = 256
    hidden_activation: str = "gelu_pytorch_tanh"
    tie_word_embeddings: bool = True
    sliding_window: int | None = 4096
    layer_types: list[str] | None = None
    final_logit_softcapping: float | None = None
    use_bidirectional_attention: bool | str | None = None

    def rope_of(self, kind: str) -> Settings:
        """Since Gemma 3, `rope_parameters` has an entry for each kind of layer."""
        stated = self.rope_parameters or self.DEFAULT_ROPE
        if not stated.keys() <= {patterns.FULL, patterns.SLIDING}:
            raise invalid(f"rope_parameters may hold only {patterns.FULL} and {patterns.SLIDING}")
        return dict(checked(f"rope_parameters.{kind}", stated.get(kind) or {}, dict))

    @property
    def rope_sections(self) -> Mapping[str, Mapping[str, Any]]:
        if not self.ROPE_BY_KIND:
            return super().rope_sections
        by_kind = {f"rope_parameters.{kind}": self.rope_of(kind) for kind in (patterns.FULL, patterns.SLIDING)}
        return by_kind | {"rope_scaling": self.rope_scaling or {}}

    def sliding_base(self, usual: float) -> float:
        outside = {"rope_theta": usual, "max_position_embeddings": self.max_position_embeddings}
        local = Rope.merge(outside, self.rope_of(patterns.SLIDING))
        local.require(rope_type="default", partial_rotary_factor=1)
        return local.rope_theta


@dataclass(frozen=True, kw_only=True)
class Gemma2Config(GemmaConfig):
    FIXED = GemmaConfig.FIXED | {"rotary_fraction": 1, "tie_word_embeddings": True}
    LAYERS_OF_27B: ClassVar[int] = 46

    vocab_size: int = 256000
    max_position_embeddings: int = 8192
    query_pre_attn_scalar: float = 256
    final_logit_softcapping: float | None = 30.0
    attn_logit_softcapping: float | None = 50.0

    @classmethod
    def assumed_scalar(cls, layers: int, hidden: int, heads: int, head_size: int) -> int:
        """llama.cpp has no key for `query_pre_attn_scalar`, and goes by the published sizes."""
        return hidden // heads if layers == cls.LAYERS_OF_27B else head_size

    @property
    def query_steps(self) -> list[Step]:
        """Makes up for any other scalar in the weights."""
        self.require_positive("query_pre_attn_scalar")
        assumed = self.assumed_scalar(
            self.num_hidden_layers, self.hidden_size, self.num_attention_heads, self.head_size
        )
        return [] if assumed == self.query_pre_attn_scalar else [Scale(math.sqrt(assumed / self.query_pre_attn_scalar))]

    @classmethod
    def restore_scalar(cls, file: Header) -> Settings:
        sizes = map(file.count, ("embedding_length", "attention.head_count", "attention.key_length"))
        scalar = file.real(FOLDED_SCALAR, 0.0) or cls.assumed_scalar(file.layers, *sizes)
        return {"query_pre_attn_scalar": int(scalar) if scalar % 1 == 0 else scalar}


def final_cap(c: GemmaConfig) -> Metadata:
    """Zero is none."""
    return {"final_logit_softcapping": c.final_logit_softcapping or 0.0}


def metadata(c: Gemma2Config) -> Metadata:
    if not (c.attn_logit_softcapping and c.final_logit_softcapping):
        raise unsupported("a logit_softcapping is off", "for Gemma 2 llama.cpp always applies both")
    keys: Metadata = {
        "attn_logit_softcapping": c.attn_logit_softcapping,
        "final_logit_softcapping": c.final_logit_softcapping,
    }
    if c.query_steps:
        keys[FOLDED_SCALAR] = c.query_pre_attn_scalar
    period = patterns.period_of(c.layer_types, 2, c.num_hidden_layers, patterns.SLIDING)
    return decoder.rope_metadata(c) | patterns.window_metadata(c.sliding_window, period) | keys


def model(c: GemmaConfig, *attention: Rule) -> Iterator[Rule]:
    hidden = c.hidden_size
    yield from decoder.embeddings_and_head(c, final_norm=decoder.norm("model.norm", "output_norm", hidden, PLUS_ONE))
    yield from decoder.layers(
        c, *decoder.norms(NORMS, hidden, PLUS_ONE), *attention, *decoder.mlp("mlp", hidden, c.intermediate_size)
    )


def rules(c: Gemma2Config) -> Iterator[Rule]:
    yield Rename(r"^lm_head\.weight$", "model.embed_tokens.weight")
    yield Drop(r"^lm_head\.weight$", "for Gemma 2, llama.cpp takes the embeddings as the head", warns=True)
    yield from model(c, *decoder.attention(c, query_steps=c.query_steps))


def restore(file: Header) -> Settings:
    caps = {"attn_logit_softcapping": 50.0, "final_logit_softcapping": 30.0}
    settings = decoder.restore(file) | patterns.restore_window(file, 2, 4096) | Gemma2Config.restore_scalar(file)
    return settings | {key: file.real(key, usual) for key, usual in caps.items()}


FAMILIES = [
    Family(
        name="Gemma 2",
        architectures=classes("gemma2", "Gemma2"),
        target="gemma2",
        config=Gemma2Config,
        keys=decoder.KEYS,
        metadata=metadata,
        rules=rules,
        restore=restore,
    )
]
