"""The parts that encoders share: models which see their whole input at once, and give embeddings."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from typing import ClassVar

from ...formats.metadata import Metadata
from . import decoder, rope
from .header import Header, Settings
from .rules import Drop, Either, Group, Rename, Rule, Split

KEYS = {
    "vocab_size": "vocab_size",
    "block_count": "num_hidden_layers",
    "context_length": "max_position_embeddings",
    "embedding_length": "hidden_size",
    "feed_forward_length": "intermediate_size",
    "attention.head_count": "num_attention_heads",
    "attention.layer_norm_epsilon": "layer_norm_eps",
}
BIDIRECTIONAL: Metadata = {"attention.causal": False}
PRETRAINING = "serves pretraining, and has no part in the embeddings"


@dataclass(frozen=True, kw_only=True)
class EncoderConfig(decoder.DecoderConfig):
    """An encoder with RoPE, whose settings are spelled as a decoder's are."""

    CAUSAL: ClassVar[bool] = False

    is_causal: bool = False

    @property
    def has_own_head(self) -> bool:
        return False

    @property
    def lacks_head(self) -> bool:
        return False


@dataclass(frozen=True, kw_only=True)
class RotaryBertConfig(EncoderConfig):
    """BERT with RoPE in place of its table of positions."""

    tie_word_embeddings: bool = True
    type_vocab_size: int = 2
    layer_norm_eps: float = 1e-12

    @property
    def tokenizer_settings(self) -> Settings:
        return {"type_vocab_size": self.type_vocab_size}


def metadata(c: EncoderConfig) -> Metadata:
    return decoder.rope_metadata(c) | BIDIRECTIONAL


def restore(file: Header) -> Settings:
    is_causal = file.get("attention.causal", bool, False)
    return {"is_causal": is_causal, **rope.restore(file, file.count("attention.key_length"))}


def restore_rotary_bert(file: Header) -> Settings:
    return restore(file) | {"type_vocab_size": file.height("token_types.weight")}


def backbone(prefix: str, rules: Iterable[Rule], *, modules: str, has_head: bool) -> Iterator[Rule]:
    """A model with a head keeps its `modules`, a pattern, under `prefix`. Checkpoints have them with or without."""
    own = f"{prefix}." if has_head else ""
    yield Rename(rf"^({prefix}\.)?(?=({modules})\.)", own)
    yield Group(own, "", rules)


def rotary_bert(c: RotaryBertConfig, attention: str, *mlp: Rule, bias: bool) -> Iterator[Rule]:
    """In the names of FlashAttention's BERT, which the published checkpoints have. transformers has its own."""
    c.require_positive("type_vocab_size")
    c.require_heads_fill_width()
    hidden = c.hidden_size
    yield Rename(r"^(bert|nomic_bert|roberta)\.", "")
    yield Rename(r"^layers\.", "encoder.layers.")
    yield Rename(r"^embeddings\.LayerNorm\.", "emb_ln.")
    yield Rename(r"\.self_attn\.o_proj\.", f".{attention}.out_proj.")
    yield Rename(r"\.post_attention_layernorm\.", ".norm1.")
    yield Rename(r"\.post_mlp_layernorm\.", ".norm2.")
    yield Drop(r"^(pooler|cls|lm_head)\.", PRETRAINING)
    yield decoder.linear("embeddings.word_embeddings", "token_embd", (c.vocab_size, hidden))
    yield decoder.linear("embeddings.token_type_embeddings", "token_types", (c.type_vocab_size, hidden))
    yield decoder.layer_norm("emb_ln", "token_embd_norm", hidden)
    fused = [Split(f"{attention}.Wqkv.weight", {f"attn_{n}.weight": hidden for n in "qkv"}, (3 * hidden, hidden))]
    if bias:
        fused.append(Split(f"{attention}.Wqkv.bias", {f"attn_{n}.bias": hidden for n in "qkv"}, (3 * hidden,), axis=-1))
    apart = (decoder.linear(f"self_attn.{n}_proj", f"attn_{n}", (hidden, hidden), bias=bias) for n in "qkv")
    layer = (
        Either(Group("", "", fused), Group("", "", apart)),
        decoder.linear(f"{attention}.out_proj", "attn_output", (hidden, hidden), bias=bias),
        decoder.layer_norm("norm1", "attn_output_norm", hidden),
        *mlp,
        decoder.layer_norm("norm2", "layer_output_norm", hidden),
    )
    for number in range(c.num_hidden_layers):
        yield Group(f"encoder.layers.{number}.", f"blk.{number}.", layer)
