"""Llama 1 to 3, and the many models that use its architecture."""

from collections.abc import Iterator
from dataclasses import dataclass

from ..family import Family, classes
from ..mapping import decoder, rope
from ..mapping.rules import Rule


@dataclass(frozen=True, kw_only=True)
class LlamaConfig(decoder.DecoderConfig):
    ROPE_TYPES = rope.WITH_FREQUENCY_FACTORS

    mlp_bias: bool = False


def rules(c: LlamaConfig) -> Iterator[Rule]:
    yield from decoder.embeddings_and_head(c)
    yield from decoder.layers(
        c,
        *decoder.pre_norms(c),
        *decoder.attention(c, interleave=True),
        *decoder.mlp("mlp", c.hidden_size, c.intermediate_size, bias=c.mlp_bias),
    )


FAMILIES = [
    Family(
        name="Llama",
        architectures=classes("llama", "Llama", "LLaMAForCausalLM"),
        target="llama",
        config=LlamaConfig,
        keys=decoder.KEYS,
        metadata=decoder.rope_metadata,
        rules=rules,
        restore=decoder.restore_with_biases,
        recognises=lambda file: not file.count("expert_count", 0),
    )
]
