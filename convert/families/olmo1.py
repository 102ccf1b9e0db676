"""The first OLMo: Llama whose norms have no weights, and which may clip queries, keys and values."""

from collections.abc import Iterator
from dataclasses import dataclass

from ..family import Family, classes
from ..mapping import classic, decoder
from ..mapping.rules import Group, Rule

NO_WEIGHTS = Group("", "", ())


@dataclass(frozen=True, kw_only=True)
class OlmoConfig(decoder.DecoderConfig):
    FIXED = decoder.DecoderConfig.FIXED | {"attention_bias": False, "layer_norm_eps": 1e-5}

    vocab_size: int = 50304
    layer_norm_eps: float = 1e-5
    clip_qkv: float | None = None


def rules(c: OlmoConfig) -> Iterator[Rule]:
    c.require_heads_fill_width()
    yield from decoder.embeddings_and_head(c, final_norm=NO_WEIGHTS)
    yield from decoder.layers(
        c, *decoder.attention(c, interleave=True), *decoder.mlp("mlp", c.hidden_size, c.intermediate_size)
    )


FAMILIES = [
    Family(
        name="OLMo",
        architectures=classes("olmo", "Olmo"),
        target="olmo",
        config=OlmoConfig,
        keys=classic.keys("layer_norm_eps"),
        metadata=lambda c: decoder.rope_metadata(c) | {classic.CLAMP: c.clip_qkv or 0.0},
        rules=rules,
        restore=lambda file: decoder.restore(file) | {"clip_qkv": file.real(classic.CLAMP, 0.0) or None},
    )
]
