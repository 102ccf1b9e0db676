"""Qwen1.5-MoE and Qwen2-MoE: routed experts, beside a shared one that has a gate of its own."""

from collections.abc import Iterator
from dataclasses import dataclass

from ..family import Family
from ..mapping import decoder
from ..mapping.rules import Rule, Weight
from ..mapping.steps import Reshape


@dataclass(frozen=True, kw_only=True)
class Qwen2MoeConfig(decoder.DecoderConfig):
    vocab_size: int = 151936
    hidden_size: int = 2048
    intermediate_size: int = 5632
    num_hidden_layers: int = 24
    num_attention_heads: int = 16
    num_key_value_heads: int | None = 16
    max_position_embeddings: int = 32768
    qkv_bias: bool = True
    use_sliding_window: bool = False
    num_experts: int = 60
    num_experts_per_tok: int = 4
    moe_intermediate_size: int = 1408
    shared_expert_intermediate_size: int = 5632
    norm_topk_prob: bool = False
    decoder_sparse_step: int = 1
    mlp_only_layers: list[int] | None = None


KEYS = decoder.KEYS | {
    "expert_count": "num_experts",
    "expert_used_count": "num_experts_per_tok",
    "expert_feed_forward_length": "moe_intermediate_size",
    "expert_shared_feed_forward_length": "shared_expert_intermediate_size",
}


def rules(c: Qwen2MoeConfig) -> Iterator[Rule]:
    c.require(hidden_act="silu", use_sliding_window=False, head_size=c.hidden_size // c.num_attention_heads)
    c.require(norm_topk_prob=False, decoder_sparse_step=1, mlp_only_layers=(None, []))
    c.require_positive("num_experts", "num_experts_per_tok")
    c.rope.require(rope_type=("default", "linear", "yarn", "dynamic"))
    hidden = c.hidden_size
    yield from decoder.ends(c, always_head=True)
    yield from decoder.layers(
        c,
        *decoder.pre_norms(c),
        *decoder.attention(c, qkv_bias=c.qkv_bias),
        decoder.linear("mlp.gate", "ffn_gate_inp", (c.num_experts, hidden)),
        decoder.experts("mlp.experts", c.num_experts, hidden, c.moe_intermediate_size),
        Weight("mlp.shared_expert_gate.weight", "ffn_gate_inp_shexp.weight", (1, hidden), [Reshape((hidden,))]),
        *decoder.mlp("mlp.shared_expert", hidden, c.shared_expert_intermediate_size, suffix="_shexp"),
    )


FAMILIES = [
    Family(
        name="Qwen2-MoE",
        architectures=("qwen2_moe", "Qwen2MoeForCausalLM"),
        target="qwen2moe",
        config=Qwen2MoeConfig,
        keys=KEYS,
        metadata=decoder.rope_metadata,
        rules=rules,
    )
]
