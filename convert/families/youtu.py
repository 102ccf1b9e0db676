"""Youtu-LLM: DeepSeek's latent attention, with a dense MLP in every layer."""

from dataclasses import dataclass

from ...formats.metadata import Metadata
from ..family import Family, classes
from ..mapping import mtp
from ..mapping.config import MAX_LAYERS
from ..mapping.header import Header, Settings
from . import deepseek


@dataclass(frozen=True, kw_only=True)
class YoutuConfig(deepseek.V3Config):
    FIXED = deepseek.V3Config.FIXED | {"first_k_dense_replace": MAX_LAYERS}
    HARMLESS = ("embedding_initializer_range",)

    vocab_size: int = 128256
    hidden_size: int = 2048
    intermediate_size: int = 6144
    num_hidden_layers: int = 32
    num_attention_heads: int = 16
    num_key_value_heads: int | None = 16
    max_position_embeddings: int = 131072
    tie_word_embeddings: bool = True
    first_k_dense_replace: int = MAX_LAYERS
    n_group: int | None = None


KEYS = {key: name for key, name in deepseek.KEYS.items() if not key.startswith("expert_")} | {
    "leading_dense_block_count": "num_hidden_layers"
}


def metadata(c: YoutuConfig) -> Metadata:
    """llama.cpp needs these keys even of a model with no experts."""
    return deepseek.metadata(c) | {"expert_feed_forward_length": c.intermediate_size, "expert_shared_count": 0}


def restore(file: Header) -> Settings:
    file.unread -= {"expert_gating_func", "leading_dense_block_count"}  # the tensors show that no layer has experts
    return deepseek.restore_attention(file)


FAMILIES = [
    Family(
        name="Youtu",
        architectures=classes("youtu", "Youtu"),
        target="deepseek2",
        config=YoutuConfig,
        keys=KEYS,
        metadata=metadata,
        rules=deepseek.rules,
        tensor_metadata=mtp.layer_counts,
        restore=restore,
        recognises=lambda file: not file.count("expert_count", 0),
    )
]
