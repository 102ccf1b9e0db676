"""EuroBERT: Llama's layers, attending both ways."""

from collections.abc import Iterator
from dataclasses import dataclass

from ..family import Family
from ..mapping import decoder, encoder
from ..mapping.rules import Drop, Rule


@dataclass(frozen=True, kw_only=True)
class EuroBertConfig(encoder.EncoderConfig):
    FIXED = encoder.EncoderConfig.FIXED | {"attention_bias": False}
    HARMLESS = ("(classifier|clf)_pooling",)

    vocab_size: int = 128256
    hidden_size: int = 768
    intermediate_size: int = 3072
    num_hidden_layers: int = 12
    num_attention_heads: int = 12
    max_position_embeddings: int = 8192
    rms_norm_eps: float = 1e-5


def rules(c: EuroBertConfig) -> Iterator[Rule]:
    c.require_heads_fill_width()
    yield Drop(r"^lm_head\.", encoder.PRETRAINING)
    yield from decoder.embeddings_and_head(c)
    mlp = decoder.mlp("mlp", c.hidden_size, c.intermediate_size)
    yield from decoder.layers(c, *decoder.pre_norms(c), *decoder.attention(c), *mlp)


FAMILIES = [
    Family(
        name="EuroBERT",
        architectures=("eurobert", "EuroBertModel", "EuroBertForMaskedLM"),
        target="eurobert",
        config=EuroBertConfig,
        keys=decoder.KEYS,
        metadata=encoder.metadata,
        rules=rules,
        restore=encoder.restore,
    )
]
