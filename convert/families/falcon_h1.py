"""Falcon-H1: attention and Mamba-2 side by side. Its multipliers have no keys, and go into the weights."""

from collections.abc import Iterator
from dataclasses import dataclass

from ..family import Family, classes
from ..mapping import decoder, ssm
from ..mapping.config import invalid
from ..mapping.rules import Group, Rename, Rule, Weight
from ..mapping.steps import Scale, ScaleParts, Step


@dataclass(frozen=True, kw_only=True)
class FalconH1Config(ssm.HybridConfig):
    FIXED = ssm.HybridConfig.FIXED | dict.fromkeys(("attention_bias", "mlp_bias", "projectors_bias"), False)
    HARMLESS = ("mamba_use_mlp|mlp_expansion_factor",)  # shown by the weights

    vocab_size: int = 128000
    intermediate_size: int = 14336
    num_key_value_heads: int | None = 8
    max_position_embeddings: int = 8192
    rms_norm_eps: float = 1e-5
    mlp_bias: bool = False
    projectors_bias: bool = False
    mamba_d_ssm: int | None = 1024
    mamba_rms_norm: bool = False
    mamba_norm_before_gate: bool = True
    embedding_multiplier: float = 1.0
    lm_head_multiplier: float = 1.0
    attention_in_multiplier: float = 1.0
    attention_out_multiplier: float = 1.0
    key_multiplier: float = 1.0
    ssm_in_multiplier: float = 1.0
    ssm_out_multiplier: float = 1.0
    ssm_multipliers: list[float] | None = None
    mlp_multipliers: list[float] | None = None

    @property
    def inner_size(self) -> int:
        return self.mamba_d_ssm or super().inner_size


def times(factor: float) -> list[Step]:
    return [] if factor == 1 else [Scale(factor)]


def block(c: FalconH1Config) -> Iterator[Rule]:
    for_ssm, for_mlp = c.ssm_multipliers or [1.0] * 5, c.mlp_multipliers or [1.0] * 2
    if (len(for_ssm), len(for_mlp)) != (5, 2):
        raise invalid("ssm_multipliers must hold 5 numbers, and mlp_multipliers 2")
    hidden, width, entering = c.hidden_size, c.intermediate_size, c.attention_in_multiplier
    queries, keys = c.num_attention_heads * c.head_size, c.kv_heads * c.head_size
    matrices = {
        "self_attn.q_proj": ("attn_q", (queries, hidden), entering),
        "self_attn.k_proj": ("attn_k", (keys, hidden), entering * c.key_multiplier),
        "self_attn.v_proj": ("attn_v", (keys, hidden), entering),
        "self_attn.o_proj": ("attn_output", (hidden, queries), c.attention_out_multiplier),
        "feed_forward.gate_proj": ("ffn_gate", (width, hidden), for_mlp[0]),
        "feed_forward.up_proj": ("ffn_up", (width, hidden), 1),
        "feed_forward.down_proj": ("ffn_down", (hidden, width), for_mlp[1]),
    }
    for source, (target, shape, factor) in matrices.items():
        yield decoder.linear(source, target, shape, steps=times(factor))
    yield decoder.norm("input_layernorm", "attn_norm", hidden)
    yield Weight("pre_ff_layernorm.weight", "ffn_norm", (hidden,))
    by_part = ScaleParts(c.mixer.projected, tuple(c.ssm_in_multiplier * each for each in for_ssm))
    mixer = c.mixer.rules(has_norm=c.mamba_rms_norm, in_steps=[by_part], out_steps=times(c.ssm_out_multiplier))
    yield Group("mamba.", "", mixer)


def rules(c: FalconH1Config) -> Iterator[Rule]:
    """The head's multiplier goes into the last norm, which lets a tied head stay tied."""
    c.require_positive("embedding_multiplier")
    if c.mamba_rms_norm:
        c.require(mamba_norm_before_gate=False)
    shape, scaled = (c.vocab_size, c.hidden_size), times(c.embedding_multiplier)
    leaving = c.lm_head_multiplier / (1 if c.has_own_head else c.embedding_multiplier)
    yield Rename(r"^(?=embed_tokens|layers\.|final_layernorm)", "model.")
    yield Weight("model.embed_tokens.weight", "token_embd.weight", shape, scaled)
    yield decoder.norm("model.final_layernorm", "output_norm", c.hidden_size, times(leaving))
    yield Weight("lm_head.weight", "output.weight", shape, [] if c.has_own_head else scaled, not c.has_own_head)
    yield from decoder.layers(c, *block(c))


FAMILIES = [
    Family(
        name="Falcon-H1",
        architectures=classes("falcon_h1", "FalconH1"),
        target="falcon-h1",
        config=FalconH1Config,
        keys=decoder.KEYS,
        metadata=lambda c: decoder.rope_metadata(c) | c.mixer.metadata(),
        rules=rules,
        uncalibrated="its multipliers are folded into its matrices",
    )
]
