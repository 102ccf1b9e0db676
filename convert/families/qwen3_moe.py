"""Qwen3-MoE: Qwen3 with routed experts."""

from collections.abc import Iterator
from dataclasses import dataclass

from ..family import Family, classes
from ..mapping import decoder, experts
from ..mapping.rules import Rule
from . import qwen


@dataclass(frozen=True, kw_only=True)
class Qwen3MoeConfig(qwen.Qwen3Config):
    ALIASES = {"num_experts": ("num_local_experts",)}
    FIXED = qwen.Qwen3Config.FIXED | experts.IN_EVERY_LAYER | {"norm_topk_prob": True}
    ASSUMED = {"shared_expert_intermediate_size": 0, "use_qk_norm": True}

    hidden_size: int = 2048
    intermediate_size: int = 6144
    num_hidden_layers: int = 24
    num_key_value_heads: int | None = 4
    head_dim: int | None = None
    num_experts: int = 128
    num_experts_per_tok: int = 8
    moe_intermediate_size: int = 768
    norm_topk_prob: bool = False
    decoder_sparse_step: int = 1
    mlp_only_layers: list[int] | None = None


def rules(c: Qwen3MoeConfig) -> Iterator[Rule]:
    yield from decoder.embeddings_and_head(c)
    yield from qwen.qwen3_layers(c, *experts.routed(c.num_experts, c.hidden_size, c.moe_intermediate_size))


FAMILIES = [
    Family(
        name="Qwen3-MoE",
        architectures=classes("qwen3_moe", "Qwen3Moe"),
        target="qwen3moe",
        config=Qwen3MoeConfig,
        keys=decoder.KEYS | experts.KEYS | experts.WIDTH,
        metadata=qwen.metadata,
        rules=rules,
        restore=lambda file: decoder.restore(file) | {"norm_topk_prob": True},
    )
]
