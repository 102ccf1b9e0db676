"""Jais 2: LayerNorm, squared ReLU, and a bias on every projection."""

from collections.abc import Iterator
from dataclasses import dataclass

from ..family import Family, classes
from ..mapping import classic, decoder
from ..mapping.rules import Rule


@dataclass(frozen=True, kw_only=True)
class Jais2Config(decoder.DecoderConfig):
    FIXED = {"hidden_act": "relu2", "rotary_fraction": 1, "attention_bias": True, "mlp_bias": True}

    vocab_size: int = 150272
    hidden_size: int = 3328
    intermediate_size: int = 26624
    num_attention_heads: int = 26
    hidden_act: str = "relu2"
    max_position_embeddings: int = 8192
    layer_norm_eps: float = 1e-5
    attention_bias: bool = True
    mlp_bias: bool = True


def rules(c: Jais2Config) -> Iterator[Rule]:
    hidden = c.hidden_size
    yield from decoder.embeddings_and_head(c, final_norm=decoder.layer_norm("model.norm", "output_norm", hidden))
    yield from decoder.layers(
        c,
        *classic.layer_norms(classic.PRE_NORMS, hidden),
        *decoder.attention(c),
        *classic.mlp("mlp.up_proj", "mlp.down_proj", hidden, c.intermediate_size, bias=True),
    )


FAMILIES = [
    Family(
        name="Jais 2",
        architectures=classes("jais2", "Jais2"),
        target="jais2",
        config=Jais2Config,
        keys=classic.keys("layer_norm_eps", head_size=True),
        metadata=decoder.rope_metadata,
        rules=rules,
        restore=decoder.restore,
    )
]
