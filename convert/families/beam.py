"""Beam: gated attention, RoPE only within the windows, and residuals that are scaled by depth."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from typing import Any

from ...formats.metadata import Metadata
from ..family import Family, classes
from ..mapping import decoder, experts, patterns
from ..mapping.config import checked, unsupported
from ..mapping.header import Header, Settings
from ..mapping.patterns import FULL, SLIDING
from ..mapping.rules import Rule, Weight
from .gemma2 import NORMS

PERIOD = 6
# How the queries of the full layers grow with their position. transformers has these built in.
QUERY_SCALING: Metadata = {"attention.temperature_scale": 0.1, "attention.temperature_length": 2048}


@dataclass(frozen=True, kw_only=True)
class BeamConfig(experts.GroupedConfig):
    FIXED = decoder.DecoderConfig.FIXED | {"attention_bias": False}
    ROPE_TYPES = ("default",)

    vocab_size: int = 151936
    hidden_size: int = 5120
    intermediate_size: int = 20480
    num_hidden_layers: int = 52
    num_attention_heads: int = 48
    num_key_value_heads: int | None = 8
    head_dim: int | None = 128
    max_position_embeddings: int = 8192
    sliding_window: int | None = 512
    layer_types: list[str] | None = None
    mlp_layer_types: list[str] | None = None
    first_k_dense_replace: int = 3
    n_routed_experts: int = 256
    num_experts_per_tok: int = 8
    moe_intermediate_size: int = 2560
    n_group: int | None = 8
    topk_group: int | None = 4
    routed_scaling_factor: float = 2.5
    final_logit_softcapping: float | None = 30.0

    @property
    def stated_rope(self) -> Mapping[str, Any]:
        stated = super().stated_rope
        if stated.get(FULL):
            raise unsupported(f"rope_parameters has {FULL}", "llama.cpp has no RoPE in those layers")
        return dict(checked(f"rope_parameters.{SLIDING}", stated.get(SLIDING) or stated, dict))

    @property
    def rope_sections(self) -> Mapping[str, Mapping[str, Any]]:
        return {f"rope_parameters.{SLIDING}": self.stated_rope}

    @property
    def kinds(self) -> list[str]:
        usual = [*patterns.every(PERIOD, self.num_hidden_layers - 1, SLIDING), FULL]
        return patterns.checked_types(self.layer_types or usual, self.num_hidden_layers, SLIDING)

    @property
    def dense_layers(self) -> int:
        if self.mlp_layer_types is None:
            return min(self.first_k_dense_replace, self.num_hidden_layers)
        return experts.leading_dense(self.mlp_layer_types, self.num_hidden_layers)


KEYS = {key: name for key, name in experts.GROUPED_KEYS.items() if name != "n_shared_experts"} | {
    "leading_dense_block_count": "dense_layers"
}


def metadata(c: BeamConfig) -> Metadata:
    if SLIDING not in c.kinds:
        raise unsupported("no layer has a sliding_window", "llama.cpp needs one in this architecture")
    return {
        **decoder.rope_metadata(c),
        **patterns.listed_windows(c.sliding_window, c.kinds),
        **experts.group_metadata(c),
        **QUERY_SCALING,
        "expert_gating_func": experts.SIGMOID,
        "final_logit_softcapping": c.final_logit_softcapping or 0.0,
    }


def block(c: BeamConfig, number: int) -> Iterator[Rule]:
    hidden, heads = c.hidden_size, c.num_attention_heads
    yield from decoder.norms(NORMS, hidden)
    yield from decoder.attention(c)
    yield from decoder.head_norms(c)
    yield decoder.linear("self_attn.gate_proj", "attn_gate", (heads * c.head_size, hidden))
    yield Weight("self_attn.gate_bias", "attn_gate.bias", (heads,))
    if number < c.dense_layers:
        yield from decoder.mlp("mlp", hidden, c.intermediate_size)
    else:
        yield from experts.routed(c.n_routed_experts, hidden, c.moe_intermediate_size)
        yield Weight("mlp.gate.e_score_correction_bias", "exp_probs_b.bias", (c.n_routed_experts,))


def rules(c: BeamConfig) -> Iterator[Rule]:
    yield from decoder.embeddings_and_head(c)
    for number in range(c.num_hidden_layers):
        yield decoder.layer(number, *block(c, number))


def restore(file: Header) -> Settings:
    dense = file.count("leading_dense_block_count", 0)
    rope = {"rope_type": "default", "rope_theta": file.real("rope.freq_base", 10000.0)}
    return {
        **patterns.restore_listed(file),
        **experts.restore_groups(file),
        "tie_word_embeddings": "output.weight" not in file.tensors,
        "rope_parameters": {SLIDING: rope, FULL: None},
        "mlp_layer_types": ["dense" if number < dense else "sparse" for number in range(file.layers)],
        "num_experts": file.count("expert_count"),
        "final_logit_softcapping": file.real("final_logit_softcapping", 0.0) or None,
    }


FAMILIES = [
    Family(
        name="Beam",
        architectures=classes("beam", "Beam"),
        target="beam",
        config=BeamConfig,
        keys=KEYS,
        metadata=metadata,
        rules=rules,
        restore=restore,
    )
]
