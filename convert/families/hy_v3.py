"""Tencent's Hy3: Qwen3's attention with DeepSeek V3's experts, and a multi-token prediction (MTP) layer."""

from collections.abc import Iterator
from dataclasses import dataclass

from ...formats.metadata import Metadata
from ..family import Family, classes
from ..mapping import decoder, experts, mtp, sparse_layers
from ..mapping.header import Header, Settings
from ..mapping.rules import Either, Group, Maybe, Rule, Weight

# The router, its bias and the shared experts: in the published checkpoints, and in transformers.
NAMINGS = ("router.gate", "expert_bias", "shared_mlp"), ("gate", "e_score_correction_bias", "shared_experts")


@dataclass(frozen=True, kw_only=True)
class HyV3Config(sparse_layers.SparseConfig):
    HARMLESS = (r"enable_\w*fp32\w*|expert_hidden_dim|use_grouped_mm",)
    ASSUMED = dict.fromkeys(("qk_norm", "route_norm", "moe_router_use_sigmoid", "moe_router_enable_expert_bias"), True)

    vocab_size: int = 120832
    intermediate_size: int = 13312
    num_hidden_layers: int = 80
    num_attention_heads: int = 64
    num_key_value_heads: int | None = 8
    head_dim: int | None = 128
    max_position_embeddings: int = 131072
    rope_theta: float = 11158840.0
    num_experts: int = 192
    moe_intermediate_size: int = 1536
    router_scaling_factor: float = 2.826


def metadata(c: HyV3Config) -> Metadata:
    c.require_positive("num_shared_experts")
    weighing: Metadata = {"expert_gating_func": experts.SIGMOID, "expert_weights_norm": True}
    return decoder.rope_metadata(c) | sparse_layers.shared_metadata(c, c.moe_intermediate_size) | weighing


def sparse(c: HyV3Config, router: str, bias: str, shared: str) -> Iterator[Rule]:
    hidden, width = c.hidden_size, c.moe_intermediate_size
    yield experts.router(router, c.num_experts, hidden)
    yield Weight(bias, "exp_probs_b", (c.num_experts,))
    yield experts.weights("experts", c.num_experts, hidden, width)
    yield from decoder.mlp(shared, hidden, c.num_shared_experts * width, suffix="_shexp")


def block(c: HyV3Config, number: int) -> Iterator[Rule]:
    yield from (*decoder.pre_norms(c), *decoder.attention(c), *decoder.head_norms(c))
    if number < c.dense_layers:
        yield from decoder.mlp("mlp", c.hidden_size, c.intermediate_size)
    else:
        yield Either(*(Group("mlp.", "", sparse(c, *names)) for names in NAMINGS))


def rules(c: HyV3Config) -> Iterator[Rule]:
    yield from decoder.embeddings_and_head(c)
    yield from (decoder.layer(number, *block(c, number)) for number in range(c.num_hidden_layers))
    yield Maybe(mtp.last_layer(c, block(c, c.num_hidden_layers), head_norm="final_layernorm"))


def restore(file: Header) -> Settings:
    experts.require_gating(file, experts.SIGMOID)
    if not file.get("expert_weights_norm", bool):
        raise file.error("expert_weights_norm", "false, which transformers does not have for this architecture")
    return sparse_layers.restore(file) | {"num_nextn_predict_layers": file.count(mtp.LAYER_COUNT, 0)}


FAMILIES = [
    Family(
        name="Hy3",
        architectures=classes("hy_v3", "HYV3"),
        target="hy_v3",
        config=HyV3Config,
        keys=sparse_layers.KEYS | experts.WIDTH | {"expert_weights_scale": "router_scaling_factor"},
        metadata=metadata,
        rules=rules,
        tensor_metadata=mtp.layer_counts,
        restore=restore,
    )
]
