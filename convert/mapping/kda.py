"""Kimi Delta Attention (KDA): linear attention in which each channel of the state decays at its own rate."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from typing import Any, Self

from ...formats.tensors import Shape
from . import decoder
from .config import checked
from .rules import Either, Group, Rename, Rule, Split, Weight
from .steps import Exp, Reshape, Scale

KEYS = {"ssm.conv_kernel": "linear_conv_kernel_dim", "kda.head_dim": "linear_head_dim"}
INTO_FORGET_GATE = Rename(r"\.self_attn\.(?=f_[ab]_proj|dt_bias|A_log)", ".self_attn.forget_gate.")
"""From the names of published checkpoints to those of transformers."""

# Published configs keep these in `linear_attn_config`.
_NESTED = {
    "head_dim": "linear_head_dim",
    "num_heads": "linear_num_heads",
    "short_conv_kernel_size": "linear_conv_kernel_dim",
}


@dataclass(frozen=True, kw_only=True)
class KdaConfig(decoder.DecoderConfig):
    layer_types: list[str] | None = None
    linear_attn_config: dict[str, Any] | None = None
    linear_head_dim: int = 128
    linear_num_heads: int = 32
    linear_conv_kernel_dim: int = 4

    @classmethod
    def read(cls, raw: Mapping[str, Any]) -> Self:
        nested = checked("linear_attn_config", raw.get("linear_attn_config") or {}, dict)
        return super().read({**raw, **{name: nested[key] for key, name in _NESTED.items() if key in nested}})


def rules(c: KdaConfig, decay_shape: Shape) -> Iterator[Rule]:
    """`decay_shape` is that in which both the checkpoint and llama.cpp have the heads' rates of decay."""
    c.require(linear_num_heads=c.num_attention_heads)
    hidden, heads, size, kernel = c.hidden_size, c.linear_num_heads, c.linear_head_dim, c.linear_conv_kernel_dim
    inner = heads * size
    yield from (decoder.linear(f"{x}_proj", f"attn_{x}", (inner, hidden)) for x in "qkv")
    convolutions = {x: f"ssm_conv1d_{x}.weight" for x in "qkv"}
    yield Either(
        Group("", "", (Weight(f"{x}_conv1d.weight", name, (inner, 1, kernel)) for x, name in convolutions.items())),
        Split("conv1d.weight", dict.fromkeys(convolutions.values(), inner), (3 * inner, 1, kernel), axis=0),
    )
    for source, target in {"forget_gate.f": "ssm_f", "g": "ssm_g"}.items():
        yield decoder.linear(f"{source}_a_proj", f"{target}_a", (size, hidden))
        yield decoder.linear(f"{source}_b_proj", f"{target}_b", (inner, size))
    yield Weight("forget_gate.dt_bias", "ssm_dt.bias", (inner,))
    yield Weight("forget_gate.A_log", "ssm_a", decay_shape, [Reshape(decay_shape[-2:]), Exp(), Scale(-1)])
    yield decoder.linear("b_proj", "ssm_beta", (heads, hidden))
    yield decoder.norm("o_norm", "ssm_norm", size)
    yield decoder.linear("o_proj", "attn_output", (hidden, inner))
