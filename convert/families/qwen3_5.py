"""Qwen3.5: a hybrid, dense or with experts, and usually with a multi-token prediction (MTP) layer."""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from ...formats.metadata import Metadata
from ..family import Family, classes
from ..mapping import decoder, delta_net, experts, mrope, mtp
from ..mapping.config import unsupported
from ..mapping.header import Header, Settings
from ..mapping.rules import Drop, Maybe, Rule
from ..mapping.steps import GroupedToTiled, Step


@dataclass(frozen=True, kw_only=True)
class Qwen35Config(delta_net.HybridConfig):
    vocab_size: int = 248320
    intermediate_size: int = 12288
    num_key_value_heads: int | None = 4


@dataclass(frozen=True, kw_only=True)
class Qwen35MoeConfig(Qwen35Config):
    hidden_size: int = 2048
    num_hidden_layers: int = 40
    num_key_value_heads: int | None = 2
    num_experts: int = 256
    num_experts_per_tok: int = 8
    moe_intermediate_size: int = 512
    shared_expert_intermediate_size: int = 512


MOE_KEYS = delta_net.KEYS | experts.KEYS | experts.WIDTH | experts.SHARED_WIDTH
del MOE_KEYS["feed_forward_length"]


def metadata(c: Qwen35Config) -> Metadata:
    sections = c.rope.mrope_section or [11, 11, 10]
    # Time, height and width take turns. llama.cpp does not rotate a pair whose turn comes after its section is spent.
    if len(sections) != 3 or sections != [(sum(sections) + 2 - turn) // 3 for turn in range(3)] or not any(sections):
        raise unsupported(f"mrope_section is {sections!r:.60}", "llama.cpp needs three even shares")
    return decoder.rope_metadata(c) | {"rope.dimension_sections": np.array([*sections, 0], np.int32)}


def delta_network(c: Qwen35Config) -> Iterator[Rule]:
    def tiled(size: int, axis: int = 0, start: int = 0) -> list[Step]:
        """llama.cpp broadcasts key heads over value heads in tiled order, and transformers in grouped order."""
        return [GroupedToTiled(c.linear_num_key_heads, c.values_per_key, size, axis, start)]

    hidden, size = c.hidden_size, c.linear_value_head_dim
    channels = tiled(size, start=2 * c.key_width)
    yield decoder.linear("in_proj_qkv", "attn_qkv", (2 * c.key_width + c.value_width, hidden), steps=channels)
    yield decoder.linear("in_proj_z", "attn_gate", (c.value_width, hidden), steps=tiled(size))
    yield decoder.linear("in_proj_a", "ssm_alpha", (c.linear_num_value_heads, hidden), steps=tiled(1))
    yield decoder.linear("in_proj_b", "ssm_beta", (c.linear_num_value_heads, hidden), steps=tiled(1))
    yield from delta_net.recurrence(c, heads=tiled(1), channels=channels, outputs=tiled(size, axis=1))


def model(c: Qwen35Config, *feed_forward: Rule) -> Iterator[Rule]:
    yield from delta_net.model(c, delta_network(c), feed_forward)
    yield Maybe(delta_net.mtp_layer(c, feed_forward))
    yield Drop(r"^mtp\.", "llama.cpp runs only one MTP layer", warns=True)


def moe_rules(c: Qwen35MoeConfig) -> Iterator[Rule]:
    sizes = c.num_experts, c.hidden_size, c.moe_intermediate_size
    return model(c, *experts.routed(*sizes), *experts.gated_shared(c.hidden_size, c.shared_expert_intermediate_size))


def restore(file: Header) -> Settings:
    settings = mrope.restored(file, delta_net.restore(file))
    settings["mtp_num_hidden_layers"] = file.count("nextn_predict_layers", 0)
    settings["rope_scaling"]["mrope_interleaved"] = True
    return settings


FAMILIES = [
    Family(
        name="Qwen3.5",
        architectures=classes("qwen3_5_text", "Qwen3_5", "Qwen3_5TextModel", "Qwen3_5ForConditionalGeneration"),
        target="qwen35",
        config=Qwen35Config,
        keys=delta_net.KEYS,
        metadata=metadata,
        rules=lambda c: model(c, *decoder.mlp("mlp", c.hidden_size, c.intermediate_size)),
        tensor_metadata=mtp.layer_counts,
        restore=restore,
    ),
    Family(
        name="Qwen3.5-MoE",
        architectures=classes(
            "qwen3_5_moe_text", "Qwen3_5Moe", "Qwen3_5MoeTextModel", "Qwen3_5MoeForConditionalGeneration"
        ),
        target="qwen35moe",
        config=Qwen35MoeConfig,
        keys=MOE_KEYS,
        metadata=metadata,
        rules=moe_rules,
        tensor_metadata=mtp.layer_counts,
        restore=restore,
    ),
]
