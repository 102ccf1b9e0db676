"""Kolibri-1: experts in every layer, norms on both sides of each block, and RoPE only within the windows."""

from collections.abc import Iterator
from dataclasses import dataclass

from ...formats.metadata import Metadata
from ..family import Family, classes
from ..mapping import decoder, experts, patterns
from ..mapping.header import Header, Settings
from ..mapping.rules import Either, Rule, Weight

PERIOD = 5
# As published, and as transformers names them.
POST_NORMS = {
    "post_attention_norm": ("post_attn_norm", "post_self_attn_layernorm"),
    "post_ffw_norm": ("post_ffn_norm", "post_mlp_layernorm"),
}
ROUTER_BIAS = "moe.router.expert_bias", "mlp.gate.e_score_correction_bias"


@dataclass(frozen=True, kw_only=True)
class KolibriConfig(decoder.DecoderConfig):
    ALIASES = {"num_experts": ("num_local_experts",)}
    FIXED = decoder.DecoderConfig.FIXED | {"attention_bias": False}

    vocab_size: int = 128000
    hidden_size: int = 2560
    num_hidden_layers: int = 50
    num_attention_heads: int = 48
    num_key_value_heads: int | None = 4
    head_dim: int | None = 128
    max_position_embeddings: int = 262144
    sliding_window: int | None = 513
    layer_types: list[str] | None = None
    num_experts: int = 384
    num_experts_per_tok: int = 6
    moe_intermediate_size: int = 512
    shared_expert_intermediate_size: int = 512
    norm_topk_prob: bool = False

    @property
    def kinds(self) -> list[str]:
        usual = patterns.every(PERIOD, self.num_hidden_layers, patterns.SLIDING)
        return patterns.checked_types(self.layer_types or usual, self.num_hidden_layers, patterns.SLIDING)


KEYS = {
    **decoder.KEYS,
    **experts.KEYS,
    **experts.WIDTH,
    **experts.SHARED_WIDTH,
    "feed_forward_length": "moe_intermediate_size",
    "expert_weights_norm": "norm_topk_prob",
}


def metadata(c: KolibriConfig) -> Metadata:
    routing: Metadata = {"expert_gating_func": experts.SIGMOID, "expert_shared_count": 1}
    return decoder.rope_metadata(c) | patterns.listed_windows(c.sliding_window, c.kinds) | routing


def rules(c: KolibriConfig) -> Iterator[Rule]:
    hidden = c.hidden_size
    yield from decoder.embeddings_and_head(c, always_head=True)
    yield from decoder.layers(
        c,
        *decoder.pre_norms(c),
        *(Either(*(decoder.norm(name, target, hidden) for name in names)) for target, names in POST_NORMS.items()),
        *decoder.attention(c),
        *decoder.head_norms(c),
        *experts.routed(c.num_experts, hidden, c.moe_intermediate_size),
        Either(*(Weight(name, "exp_probs_b.bias", (c.num_experts,)) for name in ROUTER_BIAS)),
        *decoder.mlp("mlp.shared_experts", hidden, c.shared_expert_intermediate_size, suffix="_shexp"),
    )


def restore(file: Header) -> Settings:
    experts.require_gating(file, experts.SIGMOID)
    file.unread.discard("expert_shared_count")
    return decoder.restore(file) | patterns.restore_listed(file)


FAMILIES = [
    Family(
        name="Kolibri",
        architectures=classes("kolibri1", "Kolibri1"),
        target="kolibri1",
        config=KolibriConfig,
        keys=KEYS,
        metadata=metadata,
        rules=rules,
        restore=restore,
    )
]
