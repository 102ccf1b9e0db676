"""Tencent's Hy4: GLM-5's sparse latent attention with a gate and sinks, between hyper-connections."""

from collections.abc import Iterator
from dataclasses import dataclass

from ..family import Family, classes
from ..mapping import decoder, hyper_connections
from ..mapping.rules import Drop, Rename, Rule, Weight
from . import deepseek, deepseek_v32, glm_moe_dsa

# From the names of the published checkpoints to those of transformers.
RENAMED = {
    r"\.hc_pre\.": ".",
    r"\.hc_attn_layer\.hc_": ".attn_hc.",
    r"\.hc_mlp_layer\.hc_": ".ffn_hc.",
    r"^(model\.)?hc_head\.hc_(head_)?": "model.hc_head.hc_",
    r"\.learnable_sink_param$": ".sinks",
    r"\.linear_gate\.": ".gate_proj.",
}


@dataclass(frozen=True, kw_only=True)
class HyV4Config(glm_moe_dsa.GlmMoeDsaConfig):
    HARMLESS = (r"learnable_sink_init|enable_\w*fp32\w*",)
    ASSUMED = dict.fromkeys(("use_mla", "use_dsa", "gated_mla", "learnable_sink", "enable_ihc"), True) | {
        "gating_type": "elementwise"
    }
    ROPE_TYPES = ("default",)

    vocab_size: int = 120832
    hidden_size: int = 2816
    intermediate_size: int = 6912
    moe_intermediate_size: int = 768
    num_hidden_layers: int = 34
    num_attention_heads: int = 32
    num_key_value_heads: int | None = None
    max_position_embeddings: int = 262144
    q_lora_rank: int | None = 1536
    first_k_dense_replace: int = 1
    routed_scaling_factor: float = 2.827
    swiglu_limit: float = 10.0
    index_n_heads: int = 16
    index_topk_freq: int = 4
    hc_mult: int = 4
    hc_magnitude: float = 2.0
    hc_eps: float = 1e-6


OWN_KEYS = {"swiglu_clamp_exp": "swiglu_limit", "hyper_connection.magnitude": "hc_magnitude"}


def rules(c: HyV4Config) -> Iterator[Rule]:
    c.require_at_most("qk_rope_head_dim", c.index_head_dim - 1)
    hidden, heads = c.hidden_size, c.num_attention_heads
    gate = decoder.linear("self_attn.gate_proj", "attn_gate", (heads * c.v_head_dim, hidden))
    sinks = Weight("self_attn.sinks", "attn_sinks.weight", (heads,))
    streams = [*hyper_connections.around_blocks(c.hc_mult, hidden, mixed=False)]
    yield Drop(r"^(model\.)?mtp_layers\.", "llama.cpp runs no MTP layer of this architecture", warns=True)
    yield from (Rename(*names) for names in RENAMED.items())
    yield from decoder.embeddings_and_head(c, always_head=True)
    yield from hyper_connections.head(c.hc_mult, hidden)
    for number, indexes in enumerate(c.indexes):
        indexer = [deepseek_v32.indexer(c)] if indexes else []
        yield decoder.layer(number, *deepseek.block(c, number), gate, sinks, *indexer, *streams)


FAMILIES = [
    Family(
        name="Hy4",
        architectures=classes("hy_v4", "HYV4"),
        target="hy_v4",
        config=HyV4Config,
        keys=deepseek_v32.KEYS | hyper_connections.KEYS | OWN_KEYS,
        metadata=glm_moe_dsa.metadata,
        rules=rules,
    )
]
