"""GLM-5: DeepSeek V3.2 in which a layer may reuse the tokens that the indexer of an earlier one picked."""

from dataclasses import dataclass

import numpy as np

from ...formats.metadata import Metadata
from ..family import Family, classes
from ..mapping import mtp
from ..mapping.config import invalid
from . import deepseek_v32

_IS_FULL = {"full": True, "F": True, "shared": False, "S": False}


@dataclass(frozen=True, kw_only=True)
class GlmMoeDsaConfig(deepseek_v32.V32Config):
    ASSUMED = {"indexer_rope_interleave": True}
    HARMLESS = ("index_share_for_mtp_iteration",)

    vocab_size: int = 154880
    hidden_size: int = 6144
    intermediate_size: int = 12288
    num_hidden_layers: int = 78
    num_attention_heads: int = 64
    num_key_value_heads: int | None = 64
    max_position_embeddings: int = 202752
    rms_norm_eps: float = 1e-5
    q_lora_rank: int | None = 2048
    qk_nope_head_dim: int = 192
    v_head_dim: int = 256
    n_group: int | None = 1
    topk_group: int | None = 1
    index_n_heads: int = 32
    indexer_types: list[str] | None = None
    index_topk_pattern: str | list[str] | None = None
    index_topk_freq: int = 1
    index_skip_topk_offset: int = 2

    @property
    def first_indexed_layer(self) -> int:
        return 0

    @property
    def indexes(self) -> list[bool]:
        """For each layer, whether it runs an indexer of its own."""
        if stated := self.indexer_types or self.index_topk_pattern:
            if len(stated) != self.num_hidden_layers or not set(stated) <= _IS_FULL.keys():
                raise invalid("indexer_types must say 'full' or 'shared' for each layer")
            flags = [_IS_FULL[kind] for kind in stated]
        else:
            self.require_positive("index_skip_topk_offset")
            places = (max(number - self.index_skip_topk_offset + 1, 0) for number in range(self.num_hidden_layers))
            flags = [place % max(self.index_topk_freq, 1) == 0 for place in places]
        if not flags[self.first_indexed_layer]:
            raise invalid("the first layer with sparse attention shares an indexer", "indexer_types must say 'full'")
        return flags


def metadata(c: GlmMoeDsaConfig) -> Metadata:
    return deepseek_v32.metadata(c) | {"attention.indexer.types": np.array(c.indexes)}


FAMILIES = [
    Family(
        name="GLM-MoE-DSA",
        architectures=classes("glm_moe_dsa", "GlmMoeDsa"),
        target="glm-dsa",
        config=GlmMoeDsaConfig,
        keys=deepseek_v32.KEYS,
        metadata=metadata,
        rules=lambda c: deepseek_v32.rules(c, lambda number: number < c.num_hidden_layers and c.indexes[number]),
        tensor_metadata=mtp.layer_counts,
    )
]
