"""ERNIE 4.5's mixtures of experts: dense layers first, then a softmax router with a bias on its choice."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

from ...formats.metadata import Metadata
from ..family import Family, classes
from ..mapping import decoder, experts
from ..mapping.header import Header, Settings
from ..mapping.rules import Drop, Either, Rule, Weight
from ..mapping.steps import Reshape
from .ernie4_5 import ErnieConfig


@dataclass(frozen=True, kw_only=True)
class ErnieMoeConfig(ErnieConfig):
    ALIASES = {"moe_num_experts": ("num_experts",), "moe_k": ("num_experts_per_tok",)}
    FIXED = ErnieConfig.FIXED | {"moe_layer_interval": 1}
    HARMLESS = ("moe_capacity",)  # for training
    ASSUMED = {"moe_norm_min": 1e-12, "moe_gate": ("topk", "top2_fused"), "moe_use_aux_free": True}

    hidden_size: int = 2560
    intermediate_size: int = 12288
    num_hidden_layers: int = 28
    num_attention_heads: int = 20
    num_key_value_heads: int | None = 4
    head_dim: int | None = None
    moe_intermediate_size: int = 1536
    moe_k: int = 6
    moe_num_experts: int = 64
    moe_num_shared_experts: int = 2
    moe_layer_start_index: int = 1
    moe_layer_end_index: Any = -1
    moe_layer_interval: int = 1


KEYS = {
    **decoder.KEYS,
    **experts.WIDTH,
    "expert_count": "moe_num_experts",
    "expert_used_count": "moe_k",
    "leading_dense_block_count": "moe_layer_start_index",
    "interleave_moe_layer_step": "moe_layer_interval",
}


def metadata(c: ErnieMoeConfig) -> Metadata:
    c.require(moe_layer_end_index=(-1, c.num_hidden_layers - 1, c.num_hidden_layers))
    shared_width = c.moe_num_shared_experts * c.moe_intermediate_size
    return decoder.rope_metadata(c) | {"expert_shared_feed_forward_length": shared_width}


def feed_forward(c: ErnieMoeConfig, number: int) -> Iterator[Rule]:
    count, hidden, width = c.moe_num_experts, c.hidden_size, c.moe_intermediate_size
    if number < c.moe_layer_start_index:
        yield from decoder.mlp("mlp", hidden, c.intermediate_size)
        return
    yield from experts.routed(count, hidden, width)
    biases = (f"{owner}.moe_statics.e_score_correction_bias" for owner in ("mlp", "mlp.gate"))
    yield Either(*(Weight(name, "exp_probs_b.bias", (1, count), [Reshape((count,))]) for name in biases))
    if c.moe_num_shared_experts:
        yield from decoder.mlp("mlp.shared_experts", hidden, c.moe_num_shared_experts * width, suffix="_shexp")


def rules(c: ErnieMoeConfig) -> Iterator[Rule]:
    yield from decoder.embeddings_and_head(c)
    for number in range(c.num_hidden_layers):
        yield decoder.layer(number, *decoder.pre_norms(c), *decoder.attention(c), *feed_forward(c, number))
    yield Drop(r"^model\.mtp_\w+", "llama.cpp has no MTP layers for this architecture", warns=True)


def restore(file: Header) -> Settings:
    file.unread.discard("expert_shared_count")  # their whole width is stated too
    shared = file.count("expert_shared_feed_forward_length", 0) // file.count("expert_feed_forward_length")
    return decoder.restore(file) | {"moe_num_shared_experts": shared}


FAMILIES = [
    Family(
        name="ERNIE 4.5 MoE",
        architectures=classes("ernie4_5_moe", "Ernie4_5_Moe"),
        target="ernie4_5-moe",
        config=ErnieMoeConfig,
        keys=KEYS,
        metadata=metadata,
        rules=rules,
        restore=restore,
    )
]
