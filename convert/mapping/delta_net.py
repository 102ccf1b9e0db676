"""Qwen's hybrids, in which most layers are gated delta networks and every nth has gated attention."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property

from . import decoder, patterns
from .header import Header, Settings
from .rules import Group, Rename, Rule, Weight
from .steps import Add, Exp, Reshape, Scale, Step

PLUS_ONE = (Add(1),)
"""These models store most norms as their difference from one."""


@dataclass(frozen=True, kw_only=True)
class HybridConfig(decoder.DecoderConfig):
    FIXED = {"hidden_act": "silu", "attention_bias": False}
    STATED_AS = {**decoder.DecoderConfig.STATED_AS, "period": "full_attention_interval"}
    ASSUMED = {
        "attn_output_gate": True,
        "output_gate_type": ("silu", "swish"),
        "norm_topk_prob": True,
        "decoder_sparse_step": 1,
    }

    num_attention_heads: int = 16
    num_key_value_heads: int | None = 2
    head_dim: int | None = 256
    max_position_embeddings: int = 32768
    partial_rotary_factor: float = 0.25
    layer_types: list[str] | None = None
    full_attention_interval: int = 4
    linear_conv_kernel_dim: int = 4
    linear_key_head_dim: int = 128
    linear_value_head_dim: int = 128
    linear_num_key_heads: int = 16
    linear_num_value_heads: int = 32

    @cached_property
    def period(self) -> int:
        self.require_positive("full_attention_interval")
        return patterns.period_of(
            self.layer_types, self.full_attention_interval, self.num_hidden_layers, patterns.LINEAR
        )

    @property
    def key_width(self) -> int:
        return self.linear_num_key_heads * self.linear_key_head_dim

    @property
    def value_width(self) -> int:
        return self.linear_num_value_heads * self.linear_value_head_dim

    @property
    def values_per_key(self) -> int:
        return self.linear_num_value_heads // self.linear_num_key_heads


KEYS = decoder.KEYS | {
    "full_attention_interval": "period",
    "ssm.conv_kernel": "linear_conv_kernel_dim",
    "ssm.state_size": "linear_key_head_dim",
    "ssm.group_count": "linear_num_key_heads",
    "ssm.time_step_rank": "linear_num_value_heads",
    "ssm.inner_size": "value_width",
}


def restore(file: Header) -> Settings:
    value_size = file.count("ssm.inner_size") // file.count("ssm.time_step_rank")
    settings = {"partial_rotary_factor": 1.0, **decoder.restore(file), "linear_value_head_dim": value_size}
    if file.get("attention.recurrent_layers", list, []):  # which llama.cpp prefers to the interval
        flags = file.by_layer("attention.recurrent_layers")
        settings["layer_types"] = [patterns.LINEAR if flag else patterns.FULL for flag in flags]
    return settings


def recurrence(
    c: HybridConfig, *, heads: Sequence[Step] = (), channels: Sequence[Step] = (), outputs: Sequence[Step] = ()
) -> Iterator[Rule]:
    """All of a delta network but its input projections, with steps for the axes that run over its value heads."""
    count, kernel = (c.linear_num_value_heads,), (2 * c.key_width + c.value_width, c.linear_conv_kernel_dim)
    yield Weight("conv1d.weight", "ssm_conv1d.weight", (kernel[0], 1, kernel[1]), [Reshape(kernel), *channels])
    yield Weight("dt_bias", "ssm_dt.bias", count, heads)
    yield Weight("A_log", "ssm_a", count, [*heads, Exp(), Scale(-1)])
    yield decoder.norm("norm", "ssm_norm", c.linear_value_head_dim)
    yield decoder.linear("out_proj", "ssm_out", (c.hidden_size, c.value_width), steps=outputs)


def attention(c: HybridConfig) -> Iterator[Rule]:
    yield from decoder.attention(c, gated=True)
    yield from decoder.head_norms(c, PLUS_ONE)


def norms(c: HybridConfig) -> Iterator[Rule]:
    return decoder.norms(decoder.NORMS_BY_PLACE, c.hidden_size, PLUS_ONE)


def mtp_layer(c: HybridConfig, feed_forward: Sequence[Rule]) -> Rule:
    own_norms = {"pre_fc_norm_embedding": "enorm", "pre_fc_norm_hidden": "hnorm", "norm": "shared_head_norm"}
    rules = (
        decoder.linear("fc", "nextn.eh_proj", (c.hidden_size, 2 * c.hidden_size)),
        Group("", "nextn.", decoder.norms(own_norms, c.hidden_size, PLUS_ONE)),
        Group("layers.0.", "", (*norms(c), *attention(c), *feed_forward)),
    )
    return Group("mtp.", f"blk.{c.num_hidden_layers}.", rules)


def model(c: HybridConfig, delta_network: Iterable[Rule], feed_forward: Sequence[Rule]) -> Iterator[Rule]:
    c.require(linear_value_head_dim=c.linear_key_head_dim)
    c.require_multiple("linear_num_value_heads", c.linear_num_key_heads)
    mixers = {patterns.LINEAR: Group("linear_attn.", "", delta_network), patterns.FULL: Group("", "", attention(c))}
    yield from decoder.embeddings_and_head(
        c, final_norm=decoder.norm("model.norm", "output_norm", c.hidden_size, PLUS_ONE)
    )
    yield Rename(r"^model\.mtp\.", "mtp.")
    for number, kind in enumerate(patterns.every(c.period, c.num_hidden_layers, patterns.LINEAR)):
        yield decoder.layer(number, *norms(c), mixers[kind], *feed_forward)
