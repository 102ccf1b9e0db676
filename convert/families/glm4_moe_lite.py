"""GLM-4.7-Flash, which is DeepSeek V3 in other sizes."""

from dataclasses import dataclass

from ..family import Family, classes
from ..mapping import mtp
from . import deepseek


@dataclass(frozen=True, kw_only=True)
class Glm4MoeLiteConfig(deepseek.ListedLayersConfig):
    vocab_size: int = 154880
    hidden_size: int = 2048
    intermediate_size: int = 10240
    num_hidden_layers: int = 47
    num_attention_heads: int = 20
    num_key_value_heads: int | None = 20
    max_position_embeddings: int = 202752
    rms_norm_eps: float = 1e-5
    q_lora_rank: int | None = 768
    qk_nope_head_dim: int = 192
    v_head_dim: int = 256
    n_routed_experts: int = 64
    num_experts_per_tok: int = 4
    moe_intermediate_size: int = 1536
    first_k_dense_replace: int = 1
    routed_scaling_factor: float = 1.8
    n_group: int | None = 1
    topk_group: int | None = 1


FAMILIES = [
    Family(
        name="GLM-4-MoE-Lite",
        architectures=classes("glm4_moe_lite", "Glm4MoeLite"),
        target="deepseek2",
        config=Glm4MoeLiteConfig,
        keys=deepseek.KEYS,
        metadata=deepseek.metadata,
        rules=deepseek.rules,
        tensor_metadata=mtp.layer_counts,
    )
]
