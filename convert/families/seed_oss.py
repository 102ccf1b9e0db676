"""Seed-OSS: Llama with biases on its queries, keys and values."""

from collections.abc import Iterator
from dataclasses import dataclass

from ..family import Family, classes
from ..mapping import decoder
from ..mapping.rules import Rule


@dataclass(frozen=True, kw_only=True)
class SeedOssConfig(decoder.DecoderConfig):
    FIXED = decoder.DecoderConfig.FIXED | {"attention_out_bias": False, "mlp_bias": False}

    vocab_size: int = 155136
    intermediate_size: int = 27648
    num_hidden_layers: int = 64
    num_attention_heads: int = 80
    num_key_value_heads: int | None = 8
    head_dim: int | None = 128
    max_position_embeddings: int = 524288
    attention_bias: bool = True
    attention_out_bias: bool = False
    mlp_bias: bool = False


def rules(c: SeedOssConfig) -> Iterator[Rule]:
    yield from decoder.embeddings_and_head(c)
    yield from decoder.layers(
        c,
        *decoder.norms(decoder.NORMS_BY_PLACE, c.hidden_size),
        *decoder.attention(c, output_bias=False),
        *decoder.mlp("mlp", c.hidden_size, c.intermediate_size),
    )


FAMILIES = [
    Family(
        name="Seed-OSS",
        architectures=classes("seed_oss", "SeedOss"),
        target="seed_oss",
        config=SeedOssConfig,
        keys=decoder.KEYS,
        metadata=decoder.rope_metadata,
        rules=rules,
        restore=decoder.restore_with_biases,
    )
]
