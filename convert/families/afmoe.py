"""Arcee's Trinity: gated attention, which has RoPE only within its windows, and norms on both sides of each block."""

from collections.abc import Iterator
from dataclasses import dataclass

from ...formats.metadata import Metadata
from ..family import Family, classes
from ..mapping import decoder, experts, patterns
from ..mapping.header import Header, Settings
from ..mapping.rules import Rule, Weight

PERIOD = 4
NORMS = decoder.NORMS_BY_PLACE | {"pre_mlp_layernorm": "ffn_norm", "post_mlp_layernorm": "post_ffw_norm"}


@dataclass(frozen=True, kw_only=True)
class AfmoeConfig(decoder.DecoderConfig):
    FIXED = decoder.DecoderConfig.FIXED | {"attention_bias": False, "mup_enabled": True, "period": PERIOD}
    HARMLESS = ("load_balance_coeff|use_grouped_mm",)
    ASSUMED = {"score_func": "sigmoid", "route_norm": True} | dict.fromkeys(
        ("n_group", "topk_group", "num_expert_groups", "num_limited_groups"), 1
    )

    vocab_size: int = 200192
    hidden_size: int = 2048
    intermediate_size: int = 6144
    num_attention_heads: int = 16
    head_dim: int | None = 128
    max_position_embeddings: int = 16384
    rms_norm_eps: float = 1e-5
    mup_enabled: bool = False
    sliding_window: int | None = 1024
    global_attn_every_n_layers: int = PERIOD
    layer_types: list[str] | None = None
    num_dense_layers: int = 1
    num_experts: int = 64
    num_experts_per_tok: int = 6
    num_shared_experts: int = 2
    moe_intermediate_size: int = 1408
    route_scale: float = 1.0

    @property
    def period(self) -> int:
        """llama.cpp leaves RoPE out of every fourth layer, whichever have windows."""
        usual = PERIOD if self.layer_types else self.global_attn_every_n_layers
        return patterns.period_of(self.layer_types, usual, self.num_hidden_layers, patterns.SLIDING)


KEYS = {
    **decoder.KEYS,
    **experts.KEYS,
    **experts.WIDTH,
    "leading_dense_block_count": "num_dense_layers",
    "expert_shared_count": "num_shared_experts",
    "expert_weights_scale": "route_scale",
}


def metadata(c: AfmoeConfig) -> Metadata:
    routing: Metadata = {"expert_gating_func": experts.SIGMOID, "expert_weights_norm": True}
    return decoder.rope_metadata(c) | patterns.window_metadata(c.sliding_window, PERIOD) | routing


def block(c: AfmoeConfig, number: int) -> Iterator[Rule]:
    hidden, width = c.hidden_size, c.moe_intermediate_size
    yield from decoder.norms(NORMS, hidden)
    yield from decoder.attention(c)
    yield from decoder.head_norms(c)
    yield decoder.linear("self_attn.gate_proj", "attn_gate", (c.num_attention_heads * c.head_size, hidden))
    if number < c.num_dense_layers:
        yield from decoder.mlp("mlp", hidden, c.intermediate_size)
        return
    yield experts.router("mlp.router.gate", c.num_experts, hidden)
    yield Weight("mlp.expert_bias", "exp_probs_b.bias", (c.num_experts,))
    yield experts.weights("mlp.experts", c.num_experts, hidden, width)
    yield from decoder.mlp("mlp.shared_experts", hidden, c.num_shared_experts * width, suffix="_shexp")


def rules(c: AfmoeConfig) -> Iterator[Rule]:
    yield from decoder.embeddings_and_head(c)
    for number in range(c.num_hidden_layers):
        yield decoder.layer(number, *block(c, number))


def restore(file: Header) -> Settings:
    experts.require_gating(file, experts.SIGMOID)
    if not file.get("expert_weights_norm", bool):
        raise file.error("expert_weights_norm", "false, which transformers does not have for this architecture")
    return decoder.restore(file) | patterns.restore_window(file, PERIOD) | {"mup_enabled": True}


FAMILIES = [
    Family(
        name="AFMoE",
        architectures=classes("afmoe", "Afmoe"),
        target="afmoe",
        config=AfmoeConfig,
        keys=KEYS,
        metadata=metadata,
        rules=rules,
        restore=restore,
    )
]
