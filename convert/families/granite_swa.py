"""Granite SWA, dense or with experts: attention sinks, and a choice of window and of RoPE for each layer."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np

from ...formats.metadata import Metadata
from ..family import LOADED_OTHERWISE, Family, classes
from ..mapping import decoder, patterns, rope
from ..mapping.config import unsupported
from ..mapping.header import Header, Settings
from ..mapping.rules import Rule, Weight
from . import granite, granite_moe


@dataclass(frozen=True, kw_only=True)
class WindowedConfig(granite.GraniteConfig):
    STATED_AS = {**granite.GraniteConfig.STATED_AS, "bases": "layer_rope_theta"}
    ROPE_TYPES = rope.BASIC_TYPES

    sliding_window: int | None = 128
    layer_types: list[str] | None = None
    layer_rope_theta: list[float] | None = None

    @property
    def kinds(self) -> list[str]:
        usual = [patterns.SLIDING if number % 4 else patterns.FULL for number in range(self.num_hidden_layers)]
        return patterns.checked_types(self.layer_types or usual, self.num_hidden_layers, patterns.SLIDING)

    @property
    def bases(self) -> list[float]:
        """Zero for a layer without RoPE."""
        return self.layer_rope_theta or [self.rope.rope_theta] * self.num_hidden_layers


@dataclass(frozen=True, kw_only=True)
class DenseConfig(WindowedConfig):
    vocab_size: int = 100352
    hidden_size: int = 2560
    intermediate_size: int = 8192
    num_hidden_layers: int = 24
    num_attention_heads: int = 20
    num_key_value_heads: int | None = 4
    max_position_embeddings: int = 8192
    rms_norm_eps: float = 1e-5
    tie_word_embeddings: bool = True


@dataclass(frozen=True, kw_only=True)
class MoeConfig(WindowedConfig, granite_moe.GraniteMoeConfig):
    pass


def metadata(c: WindowedConfig) -> Metadata:
    if len(c.bases) != c.num_hidden_layers or len({*c.bases} - {0}) > 1:
        raise unsupported("layer_rope_theta must give every layer the same base, or zero", "llama.cpp has only one")
    rotation: Metadata = {
        "rope.freq_base": max(c.bases) or c.rope.rope_theta,
        "attention.rope_pattern": np.array(c.bases) > 0,
    }
    return decoder.rope_metadata(c) | rotation | patterns.listed_windows(c.sliding_window, c.kinds)


def model(c: WindowedConfig, *feed_forward: Rule) -> Iterator[Rule]:
    sinks = Weight("self_attn.sinks", "attn_sinks.weight", (c.num_attention_heads,))
    yield from decoder.embeddings_and_head(c)
    yield from decoder.layers(c, *decoder.pre_norms(c), *decoder.attention(c, interleave=True), sinks, *feed_forward)


def moe_rules(c: MoeConfig) -> Iterator[Rule]:
    """llama.cpp keeps the shared expert's gate and up in one tensor here."""
    hidden, width = c.hidden_size, c.shared_intermediate_size
    shared = (
        decoder.linear("shared_mlp.input_linear", "ffn_up_shexp", (2 * width, hidden)),
        decoder.linear("shared_mlp.output_linear", "ffn_down_shexp", (hidden, width)),
    )
    return model(c, *granite_moe.routed(c), *(shared if width else ()))


def restore(file: Header) -> Settings:
    settings = decoder.restore_with_biases(file) | patterns.restore_listed(file)
    bases = [settings["rope_theta"] * flag for flag in file.by_layer("attention.rope_pattern")]
    return settings | {"layer_rope_theta": bases}


def restore_moe(file: Header) -> Settings:
    return restore(file) | {"shared_intermediate_size": file.count("expert_shared_feed_forward_length", 0)}


FAMILIES: list[Family[Any]] = [
    Family(
        name="Granite SWA",
        architectures=classes("granite_swa", "GraniteSWA"),
        target="granite_swa",
        config=DenseConfig,
        keys=granite.KEYS,
        metadata=metadata,
        rules=lambda c: model(c, *decoder.mlp("mlp", c.hidden_size, c.intermediate_size, bias=c.mlp_bias)),
        restore=restore,
        recognises=lambda file: not file.count("expert_count", 0),
    ),
    Family(
        name="Granite MoE SWA",
        architectures=classes("granitemoe_swa", "GraniteMoeSWA"),
        target="granite_swa",
        config=MoeConfig,
        keys=granite_moe.KEYS,
        metadata=lambda c: metadata(c) | {"expert_shared_feed_forward_length": c.shared_intermediate_size},
        rules=moe_rules,
        restore=restore_moe,
        unexported=LOADED_OTHERWISE,
    ),
]
