"""The first Gemma, and CodeGemma: Llama with GELU, and norms that are stored as their difference from one."""

from collections.abc import Iterator
from dataclasses import dataclass

from ..family import Family, classes
from ..mapping import classic, decoder
from ..mapping.rules import Drop, Rename, Rule
from .gemma2 import PLUS_ONE


@dataclass(frozen=True, kw_only=True)
class Gemma1Config(decoder.DecoderConfig):
    # The first configs say "gelu" for the tanh form, and transformers takes it so.
    FIXED = decoder.DecoderConfig.FIXED | {
        "hidden_act": classic.GELU,
        "attention_bias": False,
        "tie_word_embeddings": True,
        "use_bidirectional_attention": (None, False),
    }
    ASSUMED = {"hidden_activation": classic.GELU}

    vocab_size: int = 256000
    hidden_size: int = 3072
    intermediate_size: int = 24576
    num_hidden_layers: int = 28
    num_attention_heads: int = 16
    num_key_value_heads: int | None = 16
    head_dim: int | None = 256
    hidden_act: str = "gelu_pytorch_tanh"
    max_position_embeddings: int = 8192
    tie_word_embeddings: bool = True
    use_bidirectional_attention: bool | None = None


def rules(c: Gemma1Config) -> Iterator[Rule]:
    hidden = c.hidden_size
    yield Rename(r"^lm_head\.weight$", "model.embed_tokens.weight")
    yield Drop(r"^lm_head\.weight$", "for Gemma, llama.cpp takes the embeddings as the head", warns=True)
    yield from decoder.embeddings_and_head(c, final_norm=decoder.norm("model.norm", "output_norm", hidden, PLUS_ONE))
    yield from decoder.layers(
        c,
        *decoder.norms(classic.PRE_NORMS, hidden, PLUS_ONE),
        *decoder.attention(c),
        *decoder.mlp("mlp", hidden, c.intermediate_size),
    )


FAMILIES = [
    Family(
        name="Gemma",
        architectures=classes("gemma", "Gemma"),
        target="gemma",
        config=Gemma1Config,
        keys=decoder.KEYS,
        metadata=decoder.rope_metadata,
        rules=rules,
        restore=decoder.restore,
    )
]
