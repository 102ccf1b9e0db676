"""Kimi Linear: Kimi Delta Attention (KDA) in most layers, and DeepSeek's latent attention without RoPE in the rest."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from typing import Any, Self

from ...formats.metadata import Metadata
from ...quant.errors import warn
from ..family import Family, classes
from ..mapping import decoder, experts, patterns
from ..mapping.config import checked
from ..mapping.patterns import FULL, LINEAR
from ..mapping.rules import Either, Group, Rename, Rule, Split, Weight
from ..mapping.steps import Exp, Reshape, Scale
from . import deepseek

L2_NORM_EPS = 1e-6
# Published configs keep these in `linear_attn_config`.
NESTED = {
    "head_dim": "linear_head_dim",
    "num_heads": "linear_num_heads",
    "short_conv_kernel_size": "linear_conv_kernel_dim",
}


@dataclass(frozen=True, kw_only=True)
class KimiLinearConfig(deepseek.ListedLayersConfig):
    ALIASES = {
        **deepseek.V3Config.ALIASES,
        "max_position_embeddings": ("model_max_length",),
        "norm_topk_prob": ("moe_renormalize",),
        "n_group": ("num_expert_group",),
        "num_experts_per_tok": ("num_experts_per_token",),
        "n_shared_experts": ("num_shared_experts",),
    }
    FIXED = deepseek.V3Config.FIXED | {"q_lora_rank": None, "norm_topk_prob": True}
    ASSUMED = {"mla_use_nope": True, "moe_router_activation_func": "sigmoid", "use_grouped_topk": True}
    ROPE_TYPES = ("default",)

    vocab_size: int = 163840
    hidden_size: int = 2304
    intermediate_size: int = 9216
    num_hidden_layers: int = 27
    num_attention_heads: int = 32
    num_key_value_heads: int | None = 32
    max_position_embeddings: int = 1048576
    rms_norm_eps: float = 1e-5
    q_lora_rank: int | None = None
    moe_intermediate_size: int = 1024
    first_k_dense_replace: int = 1
    routed_scaling_factor: float = 2.446
    n_group: int | None = 1
    topk_group: int | None = 1
    layer_types: list[str] | None = None
    linear_attn_config: dict[str, Any] | None = None
    linear_head_dim: int = 128
    linear_num_heads: int = 32
    linear_conv_kernel_dim: int = 4

    @classmethod
    def read(cls, raw: Mapping[str, Any]) -> Self:
        nested = checked("linear_attn_config", raw.get("linear_attn_config") or {}, dict)
        return super().read({**raw, **{name: nested[key] for key, name in NESTED.items() if key in nested}})

    @property
    def kinds(self) -> list[str]:
        if self.layer_types:
            return patterns.checked_types(self.layer_types, self.num_hidden_layers, LINEAR)
        counted_from_one = (self.linear_attn_config or {}).get(
            "full_attn_layers", [*range(5, self.num_hidden_layers + 1, 4)]
        )
        full = checked("full_attn_layers", counted_from_one, list[int])
        return [FULL if number + 1 in full else LINEAR for number in range(self.num_hidden_layers)]


KEYS = deepseek.KEYS | {"ssm.conv_kernel": "linear_conv_kernel_dim", "kda.head_dim": "linear_head_dim"}


def metadata(c: KimiLinearConfig) -> Metadata:
    c.require(linear_num_heads=c.num_attention_heads)
    c.require_positive("qk_nope_head_dim")
    if c.rms_norm_eps != L2_NORM_EPS:
        cause = f"llama.cpp uses it in KDA's L2 norms too, where transformers has {L2_NORM_EPS}"
        warn("runtime-differs", "rms_norm_eps", cause)
    return deepseek.metadata(c) | {"attention.head_count_kv": patterns.by_layer([int(k == FULL) for k in c.kinds])}


def delta_attention(c: KimiLinearConfig) -> Iterator[Rule]:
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
    yield Weight("forget_gate.A_log", "ssm_a", (1, 1, heads, 1), [Reshape((heads, 1)), Exp(), Scale(-1)])
    yield decoder.linear("b_proj", "ssm_beta", (heads, hidden))
    yield decoder.norm("o_norm", "ssm_norm", size)
    yield decoder.linear("o_proj", "attn_output", (hidden, inner))


def rules(c: KimiLinearConfig) -> Iterator[Rule]:
    yield Rename(r"\.block_sparse_moe\.", ".mlp.")
    yield Rename(r"\.self_attn\.(?=f_[ab]_proj|dt_bias|A_log)", ".self_attn.forget_gate.")
    yield from (
        Rename(rf"\.{old}\.", f".{new}.") for old, new in zip(experts.W1_W3_W2, decoder.PROJECTIONS, strict=True)
    )
    yield from decoder.embeddings_and_head(c, always_head=True)
    for number, kind in enumerate(c.kinds):
        attention = Group("self_attn.", "", deepseek.attention(c) if kind == FULL else delta_attention(c))
        yield decoder.layer(number, *decoder.pre_norms(c), attention, *experts.grouped(c, number, biased=True))


FAMILIES = [
    Family(
        name="Kimi Linear",
        architectures=classes("kimi_linear", "KimiLinear"),
        target="kimi-linear",
        config=KimiLinearConfig,
        keys=KEYS,
        metadata=metadata,
        rules=rules,
    )
]
