"""The mixers of Mamba and Mamba-2, alone or between attention layers."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

from ...formats.metadata import Metadata
from . import decoder, patterns
from .config import invalid
from .header import Header, Settings
from .rules import Rule, Weight
from .steps import Exp, Reshape, Scale, Step

NO_LIMIT = None, [0, math.inf], [0, {"__float__": "Infinity"}]
"""The values of `time_step_limit` that clamp nothing, as llama.cpp does not."""
_OLDER_KINDS = {"mamba": patterns.LINEAR, "attention": patterns.FULL}


class Mixer(NamedTuple):
    hidden: int
    heads: int
    head_size: int
    groups: int
    state: int
    kernel: int

    @property
    def inner(self) -> int:
        return self.heads * self.head_size

    @property
    def projected(self) -> tuple[int, ...]:
        """The rows of the input projection that make z, x, B, C and dt."""
        return self.inner, self.inner, self.groups * self.state, self.groups * self.state, self.heads

    def metadata(self) -> Metadata:
        if not all(self) or self.heads % self.groups:
            raise invalid("the sizes of the Mamba layers must be positive, and their groups must divide their heads")
        return {
            "ssm.conv_kernel": self.kernel,
            "ssm.inner_size": self.inner,
            "ssm.state_size": self.state,
            "ssm.time_step_rank": self.heads,
            "ssm.group_count": self.groups,
        }

    def rules(
        self, *, has_norm: bool = True, in_steps: Sequence[Step] = (), out_steps: Sequence[Step] = ()
    ) -> Iterator[Rule]:
        heads, inner = self.heads, self.inner
        yield decoder.linear("in_proj", "ssm_in", (sum(self.projected), self.hidden), steps=in_steps)
        yield from convolution(inner + 2 * self.groups * self.state, self.kernel)
        yield Weight("dt_bias", "ssm_dt.bias", (heads,))
        yield Weight("A_log", "ssm_a", (heads,), [Reshape((heads, 1)), Exp(), Scale(-1)])
        yield Weight("D", "ssm_d", (heads,), [Reshape((heads, 1))])
        if has_norm:
            yield decoder.norm("norm", "ssm_norm", inner, [Reshape((self.groups, inner // max(self.groups, 1)))])
        yield decoder.linear("out_proj", "ssm_out", (self.hidden, inner), steps=out_steps)


def convolution(channels: int, kernel: int) -> Iterator[Rule]:
    yield Weight("conv1d.weight", "ssm_conv1d.weight", (channels, 1, kernel), [Reshape((channels, kernel))])
    yield Weight("conv1d.bias", "ssm_conv1d.bias", (channels,))


def first_mixer(hidden: int, inner: int, state: int, rank: int, kernel: int) -> Iterator[Rule]:
    """Mamba-1's, in which each channel has its own time step, projected from `rank` values."""
    yield decoder.linear("in_proj", "ssm_in", (2 * inner, hidden))
    yield from convolution(inner, kernel)
    yield decoder.linear("x_proj", "ssm_x", (rank + 2 * state, inner))
    yield decoder.linear("dt_proj", "ssm_dt", (inner, rank), bias=True)
    yield Weight("A_log", "ssm_a", (inner, state), [Exp(), Scale(-1)])
    yield Weight("D", "ssm_d", (inner,))
    yield decoder.linear("out_proj", "ssm_out", (hidden, inner))


def current_kinds(stated: Sequence[str]) -> list[str]:
    """The kinds of layers, under the names that transformers now has."""
    return [_OLDER_KINDS.get(kind, kind) for kind in stated]


def kv_heads_by_layer(c: decoder.DecoderConfig, kinds: Sequence[str]) -> Metadata:
    """llama.cpp tells the attention layers by their having heads."""
    return {"attention.head_count_kv": patterns.by_layer([c.kv_heads * (kind == patterns.FULL) for kind in kinds])}


def restore_kinds(file: Header) -> list[str]:
    return [patterns.FULL if heads else patterns.LINEAR for heads in file.by_layer("attention.head_count_kv")]


def restore_attention(file: Header) -> Settings:
    """`decoder.restore`, for a model in which some layers have no heads."""
    return decoder.restore(file) | {"num_key_value_heads": max(file.by_layer("attention.head_count_kv")) or None}


def restore_hybrid(file: Header) -> Settings:
    """The settings of a `HybridConfig`."""
    sizes = {"n_heads": "time_step_rank", "n_groups": "group_count", "d_state": "state_size", "d_conv": "conv_kernel"}
    mixer = {f"mamba_{name}": file.count(f"ssm.{key}") for name, key in sizes.items()}
    return restore_attention(file) | mixer | {"attention_bias": file.has("attn_q.bias")}


@dataclass(frozen=True, kw_only=True)
class HybridConfig(decoder.DecoderConfig):
    """A decoder with Mamba-2 layers, in the spelling that began with Bamba."""

    FIXED = decoder.DecoderConfig.FIXED | {
        "mamba_conv_bias": True,
        "mamba_proj_bias": False,
        "time_step_limit": NO_LIMIT,
    }
    HARMLESS = ("mamba_chunk_size|num_logits_to_keep|mamba_d_head",)  # the last follows from the others

    mamba_n_heads: int = 128
    mamba_n_groups: int = 1
    mamba_d_state: int = 256
    mamba_d_conv: int = 4
    mamba_expand: int = 2
    mamba_conv_bias: bool = True
    mamba_proj_bias: bool = False
    time_step_limit: list[Any] | None = None

    @property
    def inner_size(self) -> int:
        return self.mamba_expand * self.hidden_size

    @property
    def mixer(self) -> Mixer:
        self.require_positive("mamba_n_heads")
        self.require_multiple("inner_size", heads := self.mamba_n_heads)
        sizes = self.mamba_n_groups, self.mamba_d_state, self.mamba_d_conv
        return Mixer(self.hidden_size, heads, self.inner_size // heads, *sizes)
