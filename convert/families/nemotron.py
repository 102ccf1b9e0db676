"""Nemotron-4 and Minitron: squared ReLU, and LayerNorms that are stored as their difference from one."""

from collections.abc import Iterator
from dataclasses import dataclass

from ..family import Family, classes
from ..mapping import classic, decoder
from ..mapping.rules import Group, Rule
from ..mapping.steps import Add

PLUS_ONE = (Add(1),)


@dataclass(frozen=True, kw_only=True)
class NemotronConfig(decoder.DecoderConfig):
    ALIASES = {"head_dim": ("kv_channels",)}
    FIXED = {"hidden_act": "relu2"}

    vocab_size: int = 256000
    hidden_size: int = 6144
    intermediate_size: int = 24576
    num_attention_heads: int = 48
    hidden_act: str = "relu2"
    max_position_embeddings: int = 4096
    norm_eps: float = 1e-5
    partial_rotary_factor: float = 0.5
    mlp_bias: bool = False


def rules(c: NemotronConfig) -> Iterator[Rule]:
    hidden = c.hidden_size
    final_norm = Group("", "", classic.layer_norms({"model.norm": "output_norm"}, hidden, PLUS_ONE))
    yield from decoder.embeddings_and_head(c, always_head=True, final_norm=final_norm)
    yield from decoder.layers(
        c,
        *classic.layer_norms(classic.PRE_NORMS, hidden, PLUS_ONE),
        *decoder.attention(c),
        *classic.mlp("mlp.up_proj", "mlp.down_proj", hidden, c.intermediate_size, bias=c.mlp_bias),
    )


FAMILIES = [
    Family(
        name="Nemotron",
        architectures=classes("nemotron", "Nemotron"),
        target="nemotron",
        config=NemotronConfig,
        keys=classic.keys("norm_eps", head_size=True),
        metadata=decoder.rope_metadata,
        rules=rules,
        restore=lambda file: {"partial_rotary_factor": 1.0} | decoder.restore_with_biases(file),
    )
]
