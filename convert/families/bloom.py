"""BLOOM: ALiBi in place of positions, and a norm on the embeddings."""

from collections.abc import Iterator
from dataclasses import dataclass

from ..family import Family, classes
from ..mapping import classic
from ..mapping.config import TextConfig
from ..mapping.rules import Rename, Rule


@dataclass(frozen=True, kw_only=True)
class BloomConfig(TextConfig):
    ALIASES = {"hidden_size": ("n_embed",), "n_layer": ("num_hidden_layers",), "n_head": ("num_attention_heads",)}
    FIXED = {"apply_residual_connection_post_layernorm": False, "is_causal": True}
    HARMLESS = ("attention_softmax_in_fp32|.*_fusion|skip_bias_add(_qkv)?|offset_alibi|slow_but_exact|n_inner",)

    vocab_size: int = 250880
    hidden_size: int = 64
    n_layer: int = 2
    n_head: int = 8
    seq_length: int = 2048  # as it was trained; ALiBi sets no limit
    layer_norm_epsilon: float = 1e-5
    apply_residual_connection_post_layernorm: bool = False
    tie_word_embeddings: bool = True
    is_causal: bool = True

    @property
    def width(self) -> int:
        return 4 * self.hidden_size


KEYS = {
    "vocab_size": "vocab_size",
    "block_count": "n_layer",
    "context_length": "seq_length",
    "embedding_length": "hidden_size",
    "feed_forward_length": "width",
    "attention.head_count": "n_head",
    "attention.head_count_kv": "n_head",
    classic.EPSILON: "layer_norm_epsilon",
}
OUTER_NORMS = {"transformer.word_embeddings_layernorm": "token_embd_norm", "transformer.ln_f": "output_norm"}


def rules(c: BloomConfig) -> Iterator[Rule]:
    c.require_multiple("hidden_size", c.n_head)
    hidden, tied = c.hidden_size, c.tie_word_embeddings
    yield Rename(r"^(?=(word_embeddings(_layernorm)?|h|ln_f)\.)", "transformer.")
    yield from classic.embeddings_and_head("transformer.word_embeddings", (c.vocab_size, hidden), tied=tied)
    yield from classic.layer_norms(OUTER_NORMS, hidden)
    layer = classic.megatron_layer("self_attention", hidden, c.n_head, c.width)
    yield from classic.layers("transformer.h", c.n_layer, *layer)


FAMILIES = [
    Family(
        name="BLOOM",
        architectures=classes("bloom", "Bloom"),
        target="bloom",
        config=BloomConfig,
        keys=KEYS,
        rules=rules,
        restore=classic.tied,
    )
]
