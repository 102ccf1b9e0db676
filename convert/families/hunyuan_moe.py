"""Hunyuan's mixture of experts, with one shared expert of the same width."""

from collections.abc import Iterator
from dataclasses import dataclass

from ..family import Family, classes
from ..mapping import decoder, experts
from ..mapping.config import unsupported
from ..mapping.rules import Rule
from . import hunyuan


@dataclass(frozen=True, kw_only=True)
class HunyuanMoeConfig(hunyuan.HunyuanConfig):
    ALIASES = {"num_experts": ("num_local_experts",), "moe_topk": ("num_experts_per_tok",)}
    STATED_AS = {**hunyuan.HunyuanConfig.STATED_AS, "experts_used": "moe_topk"}
    ASSUMED = {"norm_topk_prob": True, "routed_scaling_factor": 1} | dict.fromkeys(
        ("group_limited_greedy", "moe_drop_tokens", "moe_random_routing_dropped_token"), False
    )

    num_experts: int = 1
    moe_topk: int | list[int] = 1

    @property
    def experts_used(self) -> int:
        if isinstance(self.moe_topk, int):
            return self.moe_topk
        if len(set(self.moe_topk)) != 1:
            raise unsupported("moe_topk differs between layers", "llama.cpp needs one number for all")
        return self.moe_topk[0]


KEYS = decoder.KEYS | {
    "expert_count": "num_experts",
    "expert_used_count": "experts_used",
    "expert_feed_forward_length": "intermediate_size",
    "expert_shared_feed_forward_length": "intermediate_size",
}


def rules(c: HunyuanMoeConfig) -> Iterator[Rule]:
    return hunyuan.model(
        c,
        experts.router("mlp.gate.wg", c.num_experts, c.hidden_size),
        experts.weights("mlp.experts", c.num_experts, c.hidden_size, c.intermediate_size),
        *decoder.mlp("mlp.shared_mlp", c.hidden_size, c.intermediate_size, suffix="_shexp"),
    )


FAMILIES = [
    Family(
        name="Hunyuan MoE",
        architectures=classes("hunyuan_v1_moe", "HunYuanMoEV1"),
        target="hunyuan-moe",
        config=HunyuanMoeConfig,
        keys=KEYS,
        metadata=decoder.rope_metadata,
        rules=rules,
        restore=decoder.restore,
    )
]
