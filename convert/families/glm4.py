"""GLM-4: norms on both sides of each block, and RoPE on half of each head."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from ..family import Family, classes
from ..mapping import decoder, mrope
from ..mapping.header import Header, Settings
from ..mapping.rules import Rule
from ..mapping.steps import Step


@dataclass(frozen=True, kw_only=True)
class Glm4Config(decoder.DecoderConfig):
    FIXED = {"hidden_act": "silu"}

    vocab_size: int = 151552
    intermediate_size: int = 13696
    num_hidden_layers: int = 40
    num_key_value_heads: int | None = 2
    head_dim: int | None = 128
    max_position_embeddings: int = 131072
    rms_norm_eps: float = 1.5625e-7
    attention_bias: bool = True
    partial_rotary_factor: float = 0.5


POST_NORMS = {"post_self_attn_layernorm": "post_attention_norm", "post_mlp_layernorm": "post_ffw_norm"}


def rules(c: Glm4Config, rope_steps: Sequence[Step] = ()) -> Iterator[Rule]:
    yield from decoder.embeddings_and_head(c)
    yield from decoder.layers(
        c,
        *decoder.pre_norms(c),
        *decoder.norms(POST_NORMS, c.hidden_size),
        *decoder.attention(c, output_bias=False, rope_steps=rope_steps),
        *decoder.fused_gate_up(c),
    )


def restore(file: Header) -> Settings:
    return {
        "partial_rotary_factor": 1.0,
        **decoder.restore(file),
        "attention_bias": "blk.0.attn_q.bias" in file.tensors,
    }


FAMILIES = [
    Family(
        name="GLM-4",
        architectures=classes("glm4", "Glm4"),
        target="glm4",
        config=Glm4Config,
        keys=decoder.KEYS,
        metadata=decoder.rope_metadata,
        rules=rules,
        restore=restore,
        recognises=lambda file: not mrope.is_used(file),
    )
]
