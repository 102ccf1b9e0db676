"""Granite's mixtures of experts, with or without a shared expert."""

from collections.abc import Iterator
from dataclasses import dataclass

from ..family import Family
from ..mapping import decoder
from ..mapping.rules import Either, Rule


@dataclass(frozen=True, kw_only=True)
class GraniteMoeConfig(decoder.DecoderConfig):
    embedding_multiplier: float = 1.0
    attention_multiplier: float = 1.0
    residual_multiplier: float = 1.0
    logits_scaling: float = 1.0
    num_local_experts: int = 8
    num_experts_per_tok: int = 2
    shared_intermediate_size: int = 0


KEYS = decoder.KEYS | {
    "embedding_scale": "embedding_multiplier",
    "attention.scale": "attention_multiplier",
    "residual_scale": "residual_multiplier",
    "logit_scale": "logits_scaling",
    "expert_count": "num_local_experts",
    "expert_used_count": "num_experts_per_tok",
    "expert_feed_forward_length": "intermediate_size",
    "expert_shared_feed_forward_length": "shared_intermediate_size",
}


def feed_forward(c: GraniteMoeConfig) -> Iterator[Rule]:
    def fused(module: str, width: int, suffix: str, stack: int = 0) -> Rule:
        names = f"{module}.input_linear.weight", f"{module}.output_linear.weight"
        return decoder.fused_mlp(*names, c.hidden_size, width, suffix=suffix, stack=stack)

    count, width = c.num_local_experts, c.intermediate_size
    routers = "block_sparse_moe.router.layer", "block_sparse_moe.router"
    yield Either(*(decoder.linear(name, "ffn_gate_inp", (count, c.hidden_size)) for name in routers))
    yield Either(
        fused("block_sparse_moe", width, "_exps", count),
        decoder.experts("block_sparse_moe.experts", count, c.hidden_size, width),
    )
    if c.shared_intermediate_size:
        yield fused("shared_mlp", c.shared_intermediate_size, "_shexp")


def rules(c: GraniteMoeConfig) -> Iterator[Rule]:
    c.require(hidden_act="silu", partial_rotary_factor=1)
    c.require_positive("num_local_experts", "num_experts_per_tok", "logits_scaling")
    yield from decoder.ends(c)
    yield from decoder.layers(c, *decoder.pre_norms(c), *decoder.attention(c, interleave=True), *feed_forward(c))
    yield from c.rope.rules(c.head_size)


FAMILIES = [
    Family(
        name="Granite MoE",
        architectures=("granitemoe", "GraniteMoeForCausalLM", "granitemoeshared", "GraniteMoeSharedForCausalLM"),
        target="granitemoe",
        config=GraniteMoeConfig,
        keys=KEYS,
        metadata=decoder.rope_metadata,
        rules=rules,
    )
]
