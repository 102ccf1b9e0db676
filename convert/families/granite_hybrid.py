"""Granite 4: Mamba-2 or attention in each layer, then a shared MLP with or without routed experts."""

from collections.abc import Iterator
from dataclasses import dataclass

from ...formats.metadata import Metadata
from ..family import Family, classes
from ..mapping import decoder, experts, patterns, rope, ssm
from ..mapping.header import Header, Settings
from ..mapping.rules import Group, Rule
from . import bamba, granite, granite_moe


@dataclass(frozen=True, kw_only=True)
class GraniteHybridConfig(ssm.HybridConfig, granite_moe.GraniteMoeConfig):
    ALIASES = {"layer_types": ("layers_block_type",)}
    FIXED = ssm.HybridConfig.FIXED | {"mamba_expand": 2, "position_embedding_type": (None, "nope", "rope")}
    ASSUMED = {"normalization_function": "rmsnorm"}
    ROPE_TYPES = (*rope.BASIC_TYPES, "llama3")

    shared_intermediate_size: int = 1024
    position_embedding_type: str | None = None
    layer_types: list[str] | None = None

    @property
    def kinds(self) -> list[str]:
        stated = self.layer_types or [patterns.LINEAR] * self.num_hidden_layers
        return patterns.checked_types(ssm.current_kinds(stated), self.num_hidden_layers, patterns.LINEAR)


def is_plain(c: GraniteHybridConfig) -> bool:
    """As plain Granite, a model can have its context shifted, which no hybrid can."""
    return patterns.LINEAR not in c.kinds and c.position_embedding_type == "rope" and not c.num_local_experts


def metadata(c: GraniteHybridConfig) -> Metadata:
    c.require_positive("shared_intermediate_size")
    keys = decoder.rope_metadata(c)
    if c.num_local_experts:
        keys |= experts.counts(c, "num_local_experts")
        keys["expert_shared_feed_forward_length"] = c.shared_intermediate_size
    else:
        keys["feed_forward_length"] = c.shared_intermediate_size
    if is_plain(c):
        return keys
    keys["rope.scaling.finetuned"] = c.position_embedding_type == "rope"  # see `granite.has_rope`
    return keys | c.mixer.metadata() | ssm.kv_heads_by_layer(c, c.kinds)


def rules(c: GraniteHybridConfig) -> Iterator[Rule]:
    shared = "shared_mlp.input_linear.weight", "shared_mlp.output_linear.weight"
    dense = experts.fused_mlp(*shared, c.hidden_size, c.shared_intermediate_size)
    feed_forward = [*granite_moe.feed_forward(c)] if c.num_local_experts else [dense]
    yield from decoder.embeddings_and_head(c)
    for number, kind in enumerate(c.kinds):
        attends = kind == patterns.FULL
        mixer = decoder.attention(c, interleave=True) if attends else [Group("mamba.", "", c.mixer.rules())]
        yield decoder.layer(number, *decoder.pre_norms(c), *mixer, *feed_forward)


def restore(file: Header) -> Settings:
    count = file.count("expert_count", 0)
    return {
        **ssm.restore_hybrid(file),
        "layer_types": ssm.restore_kinds(file),
        "position_embedding_type": "rope" if granite.has_rope(file) else "nope",
        "logits_scaling": file.real("logit_scale", 0.0) or 1.0,
        "num_local_experts": count,
        "num_experts_per_tok": file.count("expert_used_count", 0),
        "shared_intermediate_size": file.height("ffn_up_shexp.weight" if count else "ffn_up.weight"),
    }


FAMILIES = [
    Family(
        name="Granite hybrid",
        architectures=classes("granitemoehybrid", "GraniteMoeHybrid"),
        target="granitehybrid",
        other_targets={"granite": is_plain},
        config=GraniteHybridConfig,
        keys=granite.KEYS,
        metadata=metadata,
        rules=rules,
        restore=restore,
        recognises=lambda file: not bamba.is_bamba(file),
    )
]
