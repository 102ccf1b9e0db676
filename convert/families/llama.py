"""Llama 1 to 3, and the many models that use its architecture."""

from collections.abc import Iterator
from dataclasses import dataclass

from ..family import Family
from ..mapping import decoder
from ..mapping.rules import Rule


@dataclass(frozen=True, kw_only=True)
class LlamaConfig(decoder.DecoderConfig):
    mlp_bias: bool = False


def rules(c: LlamaConfig) -> Iterator[Rule]:
    c.require(hidden_act="silu", partial_rotary_factor=1)
    yield from decoder.ends(c)
    yield from decoder.layers(
        c,
        *decoder.pre_norms(c),
        *decoder.attention(c, interleave=True),
        *decoder.mlp("mlp", c.hidden_size, c.intermediate_size, bias=c.mlp_bias),
    )
    yield from c.rope.rules(c.head_size)


FAMILIES = [
    Family(
        name="Llama",
        architectures=("llama", "LlamaForCausalLM", "LLaMAForCausalLM"),
        target="llama",
        config=LlamaConfig,
        keys=decoder.KEYS,
        metadata=decoder.rope_metadata,
        rules=rules,
    )
]
