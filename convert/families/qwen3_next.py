"""Qwen3-Next: a hybrid with many small experts, whose delta networks have fused projections."""

from collections.abc import Iterator
from dataclasses import dataclass

from ..family import Family, classes
from ..mapping import decoder, delta_net, experts, mtp
from ..mapping.rules import Drop, Either, Rule, Split
from ..mapping.steps import Deinterleave


@dataclass(frozen=True, kw_only=True)
class Qwen3NextConfig(delta_net.HybridConfig):
    FIXED = delta_net.HybridConfig.FIXED | experts.IN_EVERY_LAYER | {"norm_topk_prob": True}

    vocab_size: int = 151936
    hidden_size: int = 2048
    intermediate_size: int = 5632
    num_hidden_layers: int = 48
    num_experts: int = 512
    num_experts_per_tok: int = 10
    moe_intermediate_size: int = 512
    shared_expert_intermediate_size: int = 512
    norm_topk_prob: bool = True
    decoder_sparse_step: int = 1
    mlp_only_layers: list[int] | None = None


def delta_network(c: Qwen3NextConfig) -> Iterator[Rule]:
    shape = (2 * (c.key_width + c.value_width), c.hidden_size)
    parts = {"attn_qkv.weight": 2 * c.key_width + c.value_width, "attn_gate.weight": c.value_width}
    # Each key head's query, key, values and gates lie together.
    key, values = c.linear_key_head_dim, c.values_per_key * c.linear_value_head_dim
    yield Either(
        Split("in_proj_qkvz.weight", parts, shape, steps=[Deinterleave((key, key, values, values))]),
        decoder.linear("in_proj_qkvz", "ssm_in", shape),  # as the first GGUF files had it
    )
    yield decoder.linear("in_proj_ba", "ssm_ba", (2 * c.linear_num_value_heads, c.hidden_size))
    yield from delta_net.recurrence(c)


def rules(c: Qwen3NextConfig) -> Iterator[Rule]:
    feed_forward = (
        *experts.routed(c.num_experts, c.hidden_size, c.moe_intermediate_size),
        *experts.gated_shared(c.hidden_size, c.shared_expert_intermediate_size),
    )
    yield from delta_net.model(c, delta_network(c), feed_forward)
    yield mtp.OnRequest(delta_net.mtp_layer(c, feed_forward))
    yield Drop(r"^mtp\.", mtp.NOT_REQUESTED, warns=True)


FAMILIES = [
    Family(
        name="Qwen3-Next",
        architectures=classes("qwen3_next", "Qwen3Next"),
        target="qwen3next",
        config=Qwen3NextConfig,
        keys=delta_net.KEYS | experts.KEYS | experts.WIDTH | experts.SHARED_WIDTH,
        metadata=decoder.rope_metadata,
        rules=rules,
        tensor_metadata=mtp.layer_counts,
        restore=delta_net.restore,
    )
]
