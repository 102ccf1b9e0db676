"""Arcee's AFM: Llama with squared ReLU, and no gate."""

from collections.abc import Iterator
from dataclasses import dataclass

from ..family import Family, classes
from ..mapping import classic, decoder, rope
from ..mapping.rules import Rule


@dataclass(frozen=True, kw_only=True)
class ArceeConfig(decoder.DecoderConfig):
    FIXED = {"hidden_act": "relu2", "rotary_fraction": 1, "attention_bias": False, "mlp_bias": False}
    ROPE_TYPES = (*rope.BASIC_TYPES, "llama3")

    hidden_size: int = 2560
    intermediate_size: int = 18432
    hidden_act: str = "relu2"
    max_position_embeddings: int = 4096
    rms_norm_eps: float = 1e-5
    mlp_bias: bool = False


def rules(c: ArceeConfig) -> Iterator[Rule]:
    yield from decoder.embeddings_and_head(c)
    yield from decoder.layers(
        c,
        *decoder.pre_norms(c),
        *decoder.attention(c, interleave=True),
        *classic.mlp("mlp.up_proj", "mlp.down_proj", c.hidden_size, c.intermediate_size, bias=False),
    )


FAMILIES = [
    Family(
        name="Arcee",
        architectures=classes("arcee", "Arcee"),
        target="arcee",
        config=ArceeConfig,
        keys=decoder.KEYS,
        metadata=decoder.rope_metadata,
        rules=rules,
        restore=decoder.restore,
    )
]
