"""Mistral Small 4: DeepSeek's latent attention and experts, with queries that are scaled by their position."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

from ...formats.metadata import Metadata
from ..family import LOADED_OTHERWISE, Family, classes
from ..mapping import experts
from ..mapping.header import Header, Settings
from . import deepseek


@dataclass(frozen=True, kw_only=True)
class Mistral4Config(deepseek.DeepSeekConfig):
    FIXED = deepseek.DeepSeekConfig.FIXED | {"scoring_func": "softmax", "topk_method": "greedy"}
    DEFAULT_ROPE = {
        "rope_type": "yarn",
        "factor": 128.0,
        "original_max_position_embeddings": 8192,
        "mscale": 1.0,
        "mscale_all_dim": 1.0,
        "llama_4_scaling_beta": 0.1,
    }
    SCALES_QUERIES = True

    vocab_size: int = 131072
    intermediate_size: int = 12288
    num_hidden_layers: int = 36
    max_position_embeddings: int = 1048576
    q_lora_rank: int | None = 1024
    kv_lora_rank: int = 256
    qk_nope_head_dim: int = 64
    n_routed_experts: int = 128
    num_experts_per_tok: int = 4
    moe_intermediate_size: int = 2048
    first_k_dense_replace: int = 0
    scoring_func: str = "softmax"
    topk_method: str = "greedy"

    @property
    def stated_rope(self) -> Mapping[str, Any]:
        """The stated fraction is of a whole head, and only restates `qk_rope_head_dim`."""
        return {**super().stated_rope, "partial_rotary_factor": 1.0}


def metadata(c: Mistral4Config) -> Metadata:
    c.rope.require(mscale_all_dim=deepseek.USUAL_MSCALES)
    keys = deepseek.metadata(c) | experts.group_metadata(c)
    if beta := c.rope.llama_4_scaling_beta:
        keys |= {"attention.temperature_scale": beta, "attention.temperature_length": c.rope.original_context}
    return keys


def restore(file: Header) -> Settings:
    settings = deepseek.restore(file)
    settings["topk_method"] = "greedy"
    scaling = settings["rope_scaling"]
    rotated = file.count("rope.dimension_count")
    scaling["partial_rotary_factor"] = rotated / (rotated + settings["qk_nope_head_dim"])
    scaling["llama_4_scaling_beta"] = file.real("attention.temperature_scale", 0.0)
    scaling.setdefault("original_max_position_embeddings", file.count("attention.temperature_length", 0) or None)
    return settings


FAMILIES = [
    Family(
        name="Mistral 4",
        architectures=classes("mistral4", "Mistral4", "Mistral3ForConditionalGeneration"),
        target="mistral4",
        config=Mistral4Config,
        keys=deepseek.KEYS,
        metadata=metadata,
        rules=deepseek.rules,
        restore=restore,
        unexported=LOADED_OTHERWISE,
    )
]
