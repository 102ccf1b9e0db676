"""Jamba: Mamba or attention without positions in each layer, then an MLP or routed experts."""

import math
from collections.abc import Iterator
from dataclasses import dataclass

from ...formats.metadata import Metadata
from ..family import Family, classes
from ..mapping import decoder, experts, patterns, ssm
from ..mapping.header import Header, Settings
from ..mapping.rules import Group, Rule

NORMS = {"input_layernorm": "attn_norm", "pre_ff_layernorm": "ffn_norm"}


@dataclass(frozen=True, kw_only=True)
class JambaConfig(decoder.DecoderConfig):
    ALIASES = {"num_experts": ("num_local_experts",)}
    FIXED = {"hidden_act": "silu", "attention_bias": False, "mamba_expand": 2}
    HARMLESS = ("use_(mamba_kernels|mambapy|associative_scan)|num_logits_to_keep",)
    ASSUMED = {"mamba_conv_bias": True, "mamba_proj_bias": False}

    vocab_size: int = 65536
    intermediate_size: int = 14336
    num_key_value_heads: int | None = 8
    max_position_embeddings: int = 262144
    num_experts: int = 16
    num_experts_per_tok: int = 2
    expert_layer_period: int = 2
    expert_layer_offset: int = 1
    attn_layer_period: int = 8
    attn_layer_offset: int = 4
    mamba_d_state: int = 16
    mamba_d_conv: int = 4
    mamba_expand: int = 2
    mamba_dt_rank: int | str = "auto"

    @property
    def inner_size(self) -> int:
        return self.mamba_expand * self.hidden_size

    @property
    def rank(self) -> int:
        return self.mamba_dt_rank if isinstance(self.mamba_dt_rank, int) else math.ceil(self.hidden_size / 16)

    @property
    def kinds(self) -> list[str]:
        self.require_positive("attn_layer_period")
        places = (number % self.attn_layer_period for number in range(self.num_hidden_layers))
        return [patterns.FULL if place == self.attn_layer_offset else patterns.LINEAR for place in places]


KEYS = decoder.KEYS | {
    "ssm.conv_kernel": "mamba_d_conv",
    "ssm.inner_size": "inner_size",
    "ssm.state_size": "mamba_d_state",
    "ssm.time_step_rank": "rank",
}


def metadata(c: JambaConfig) -> Metadata:
    return ssm.kv_heads_by_layer(c, c.kinds) | (experts.counts(c, "num_experts") if c.num_experts > 1 else {})


def mixer(c: JambaConfig) -> Iterator[Rule]:
    yield from ssm.first_mixer(c.hidden_size, c.inner_size, c.mamba_d_state, c.rank, c.mamba_d_conv)
    yield decoder.norm("dt_layernorm", "ssm_dt_norm", c.rank)
    yield from decoder.norms({"b_layernorm": "ssm_b_norm", "c_layernorm": "ssm_c_norm"}, c.mamba_d_state)


def block(c: JambaConfig, number: int, kind: str) -> Iterator[Rule]:
    yield from decoder.norms(NORMS, c.hidden_size)
    yield from decoder.attention(c) if kind == patterns.FULL else [Group("mamba.", "", mixer(c))]
    if c.num_experts > 1 and number % c.expert_layer_period == c.expert_layer_offset:
        yield experts.router("feed_forward.router", c.num_experts, c.hidden_size)
        yield experts.weights("feed_forward.experts", c.num_experts, c.hidden_size, c.intermediate_size)
    else:
        yield from decoder.mlp("feed_forward", c.hidden_size, c.intermediate_size)


def rules(c: JambaConfig) -> Iterator[Rule]:
    c.require_heads_fill_width()
    c.require_positive("expert_layer_period")
    last_norm = decoder.norm("model.final_layernorm", "output_norm", c.hidden_size)
    yield from decoder.embeddings_and_head(c, final_norm=last_norm)
    for number, kind in enumerate(c.kinds):
        yield decoder.layer(number, *block(c, number, kind))


def cycle(name: str, flags: list[bool]) -> Settings:
    """The period and offset of the layers that are flagged. If they have none, the rules will not find the tensors."""
    first, second, *_ = *(number for number, flag in enumerate(flags) if flag), *[len(flags)] * 2
    period = second - first if second < len(flags) else len(flags) + 1
    return {f"{name}_layer_period": period, f"{name}_layer_offset": first}


def restore(file: Header) -> Settings:
    heads = file.by_layer("attention.head_count_kv")
    return {
        **cycle("attn", [count > 0 for count in heads]),
        **cycle("expert", [f"blk.{number}.ffn_gate_inp.weight" in file.tensors for number in range(file.layers)]),
        "tie_word_embeddings": "output.weight" not in file.tensors,
        "num_key_value_heads": max(heads) or None,
        "num_experts": file.count("expert_count", 0) or 1,
        "num_experts_per_tok": file.count("expert_used_count", 0) or 1,
        "mamba_dt_rank": file.count("ssm.time_step_rank"),
    }


FAMILIES = [
    Family(
        name="Jamba",
        architectures=classes("jamba", "Jamba"),
        target="jamba",
        config=JambaConfig,
        keys=KEYS,
        metadata=metadata,
        rules=rules,
        restore=restore,
    )
]
