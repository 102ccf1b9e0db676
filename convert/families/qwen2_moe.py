"""Qwen1.5-MoE and Qwen2-MoE: routed experts, beside a shared one that has a gate of its own."""

from collections.abc import Iterator
from dataclasses import dataclass

from ..family import Family, classes
from ..mapping import decoder, experts
from ..mapping.rules import Rule
from . import qwen


@dataclass(frozen=True, kw_only=True)
class Qwen2MoeConfig(qwen.Qwen2Config):
    FIXED = qwen.Qwen2Config.FIXED | experts.IN_EVERY_LAYER | {"norm_topk_prob": False}

    hidden_size: int = 2048
    intermediate_size: int = 5632
    num_hidden_layers: int = 24
    num_attention_heads: int = 16
    num_key_value_heads: int | None = 16
    qkv_bias: bool = True
    num_experts: int = 60
    num_experts_per_tok: int = 4
    moe_intermediate_size: int = 1408
    shared_expert_intermediate_size: int = 5632
    norm_topk_prob: bool = False
    decoder_sparse_step: int = 1
    mlp_only_layers: list[int] | None = None


def rules(c: Qwen2MoeConfig) -> Iterator[Rule]:
    yield from decoder.embeddings_and_head(c, always_head=True)
    yield from qwen.qwen2_layers(
        c,
        *experts.routed(c.num_experts, c.hidden_size, c.moe_intermediate_size),
        *experts.gated_shared(c.hidden_size, c.shared_expert_intermediate_size),
        bias=c.qkv_bias,
    )


FAMILIES = [
    Family(
        name="Qwen2-MoE",
        architectures=classes("qwen2_moe", "Qwen2Moe"),
        target="qwen2moe",
        config=Qwen2MoeConfig,
        keys=decoder.KEYS | experts.KEYS | experts.WIDTH | experts.SHARED_WIDTH,
        metadata=qwen.metadata,
        rules=rules,
        restore=lambda file: decoder.restore(file) | {"qkv_bias": "blk.0.attn_q.bias" in file.tensors},
    )
]
