"""Kimi Linear: Kimi Delta Attention (KDA) in most layers, and DeepSeek's latent attention without RoPE in the rest."""

from collections.abc import Iterator
from dataclasses import dataclass

from ...formats.metadata import Metadata
from ...quant.errors import warn
from ..family import LOADED_OTHERWISE, Family, classes
from ..mapping import decoder, experts, kda, patterns, ssm
from ..mapping.config import checked
from ..mapping.header import Header, Settings
from ..mapping.patterns import FULL, LINEAR
from ..mapping.rules import Group, Rename, Rule
from . import deepseek

L2_NORM_EPS = 1e-6


@dataclass(frozen=True, kw_only=True)
class KimiLinearConfig(deepseek.ListedLayersConfig, kda.KdaConfig):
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

    @property
    def kinds(self) -> list[str]:
        if self.layer_types:
            return patterns.checked_types(self.layer_types, self.num_hidden_layers, LINEAR)
        counted_from_one = (self.linear_attn_config or {}).get(
            "full_attn_layers", [*range(5, self.num_hidden_layers + 1, 4)]
        )
        full = checked("full_attn_layers", counted_from_one, list[int])
        return [FULL if number + 1 in full else LINEAR for number in range(self.num_hidden_layers)]


KEYS = deepseek.KEYS | kda.KEYS


def metadata(c: KimiLinearConfig) -> Metadata:
    c.require_positive("qk_nope_head_dim")
    if c.rms_norm_eps != L2_NORM_EPS:
        cause = f"llama.cpp uses it in KDA's L2 norms too, where transformers has {L2_NORM_EPS}"
        warn("runtime-differs", "rms_norm_eps", cause)
    return deepseek.metadata(c) | {"attention.head_count_kv": patterns.by_layer([int(k == FULL) for k in c.kinds])}


def rules(c: KimiLinearConfig) -> Iterator[Rule]:
    yield Rename(r"\.block_sparse_moe\.", ".mlp.")
    yield kda.INTO_FORGET_GATE
    yield from (
        Rename(rf"\.{old}\.", f".{new}.") for old, new in zip(experts.W1_W3_W2, decoder.PROJECTIONS, strict=True)
    )
    yield from decoder.embeddings_and_head(c, always_head=True)
    for number, kind in enumerate(c.kinds):
        attention = Group(
            "self_attn.", "", deepseek.attention(c) if kind == FULL else kda.rules(c, (1, 1, c.linear_num_heads, 1))
        )
        yield decoder.layer(number, *decoder.pre_norms(c), attention, *experts.grouped(c, number, biased=True))


def restore(file: Header) -> Settings:
    settings = deepseek.restore(file)
    del settings["rope_theta"], settings["rope_scaling"]  # nothing is rotated
    file.unread.discard("expert_weights_norm")  # llama.cpp always normalizes here
    return settings | {
        "layer_types": ssm.restore_kinds(file),
        "linear_num_heads": file.count("attention.head_count"),
        "num_local_experts": file.count("expert_count"),
        "norm_topk_prob": True,
    }


FAMILIES = [
    Family(
        name="Kimi Linear",
        architectures=classes("kimi_linear", "KimiLinear"),
        target="kimi-linear",
        config=KimiLinearConfig,
        keys=KEYS,
        metadata=metadata,
        rules=rules,
        restore=restore,
        unexported=LOADED_OTHERWISE,
    )
]
