"""MPT: ALiBi in place of positions, and no biases."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from typing import Any

from ...formats.metadata import Metadata
from ..family import Family, classes
from ..mapping import classic, decoder
from ..mapping.config import Config, TextConfig, read_section
from ..mapping.header import Header, Settings
from ..mapping.rules import Rename, Rule

ALIBI = "attention.max_alibi_bias"


@dataclass(frozen=True, kw_only=True)
class Attention(Config):
    FIXED = {
        "attn_type": "multihead_attention",
        "alibi": True,
        "prefix_lm": False,
        "qk_ln": False,
        "softmax_scale": None,
    }
    HARMLESS = ("attn_impl|attn_uses_sequence_id",)

    attn_type: str = "multihead_attention"
    alibi: bool = True
    alibi_bias_max: float = 8.0
    clip_qkv: float | None = None
    prefix_lm: bool = False
    qk_ln: bool = False
    softmax_scale: float | None = None


@dataclass(frozen=True, kw_only=True)
class MptConfig(TextConfig):
    ALIASES = {"d_model": ("hidden_size",), "n_layers": ("num_hidden_layers",), "n_heads": ("num_attention_heads",)}
    FIXED = {
        "no_bias": True,
        "logit_scale": None,
        "norm_type": ("low_precision_layernorm", "layernorm"),
        "is_causal": True,
    }
    STATED_AS = {"attention": "attn_config"}
    HARMLESS = ("init_(config|device)|embedding_fraction|verbose", "learned_pos_emb")  # ALiBi overrides the last

    vocab_size: int = 50368
    d_model: int = 2048
    n_layers: int = 24
    n_heads: int = 16
    expansion_ratio: int = 4
    max_seq_len: int = 2048
    layer_norm_epsilon: float = 1e-5
    attn_config: dict[str, Any] | None = None
    no_bias: bool = True
    logit_scale: float | str | None = None
    norm_type: str = "low_precision_layernorm"
    tie_word_embeddings: bool = True
    is_causal: bool = True

    @property
    def attention(self) -> Attention:
        return read_section(Attention, "attn_config", self.attn_config)

    @property
    def width(self) -> int:
        return self.expansion_ratio * self.d_model

    def unknown_keys(self, raw: Mapping[str, Any]) -> dict[str, Any]:
        return super().unknown_keys(raw) | self.attention.unknown_keys_in("attn_config", self.attn_config)


KEYS = {
    "vocab_size": "vocab_size",
    "block_count": "n_layers",
    "context_length": "max_seq_len",
    "embedding_length": "d_model",
    "feed_forward_length": "width",
    "attention.head_count": "n_heads",
    classic.EPSILON: "layer_norm_epsilon",
}


def metadata(c: MptConfig) -> Metadata:
    c.attention.require_positive("alibi_bias_max")
    return {ALIBI: c.attention.alibi_bias_max, classic.CLAMP: c.attention.clip_qkv or 0.0}


def rules(c: MptConfig) -> Iterator[Rule]:
    c.require_multiple("d_model", c.n_heads)
    hidden = c.d_model
    yield Rename(r"^(?=(wte|blocks|norm_f)\.)", "transformer.")
    yield from classic.embeddings_and_head("transformer.wte", (c.vocab_size, hidden), tied=c.tie_word_embeddings)
    yield decoder.norm("transformer.norm_f", "output_norm", hidden)
    yield from classic.layers(
        "transformer.blocks",
        c.n_layers,
        *decoder.norms({"norm_1": "attn_norm", "norm_2": "ffn_norm"}, hidden),
        decoder.linear("attn.Wqkv", "attn_qkv", (3 * hidden, hidden)),
        decoder.linear("attn.out_proj", "attn_output", (hidden, hidden)),
        *classic.mlp("ffn.up_proj", "ffn.down_proj", hidden, c.width, bias=False),
    )


def restore(file: Header) -> Settings:
    if (bias := file.real(ALIBI, 0.0)) != Attention.alibi_bias_max:
        raise file.error(ALIBI, f"{bias}, and transformers has only {Attention.alibi_bias_max}")
    return classic.tied(file) | {"attn_config": {"clip_qkv": file.real(classic.CLAMP, 0.0) or None}}


FAMILIES = [
    Family(
        name="MPT",
        architectures=classes("mpt", "Mpt", "MPTForCausalLM"),
        target="mpt",
        config=MptConfig,
        keys=KEYS,
        metadata=metadata,
        rules=rules,
        restore=restore,
    )
]
