"""Flint: Qwen3-MoE with attention sinks and a shared expert, and RoPE only in the layers that have windows."""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from ...formats.metadata import Metadata
from ..family import Family, classes
from ..mapping import decoder, experts, patterns
from ..mapping.config import unsupported
from ..mapping.header import Header, Settings
from ..mapping.rules import Either, Rule, Weight


@dataclass(frozen=True, kw_only=True)
class FlintConfig(decoder.DecoderConfig):
    FIXED = decoder.DecoderConfig.FIXED | {"attention_bias": False, "decoder_sparse_step": 1}

    vocab_size: int = 150144
    hidden_size: int = 2048
    intermediate_size: int = 6144
    num_hidden_layers: int = 49
    num_key_value_heads: int | None = 4
    head_dim: int | None = 128
    max_position_embeddings: int = 262144
    sliding_window: int = 513
    layer_types: list[str] | None = None
    num_experts: int = 256
    num_experts_per_tok: int = 6
    moe_intermediate_size: int = 512
    shared_expert_intermediate_size: int = 1024
    norm_topk_prob: bool = True
    decoder_sparse_step: int = 1
    mlp_only_layers: list[int] | None = None

    @property
    def kinds(self) -> list[str]:
        count = self.num_hidden_layers
        usual = [patterns.FULL if n in (0, count - 1) or n % 4 == 1 else patterns.SLIDING for n in range(count)]
        return patterns.checked_types(self.layer_types or usual, count, patterns.SLIDING)

    @property
    def dense_layers(self) -> int:
        stated = [0, 1] if self.mlp_only_layers is None else self.mlp_only_layers
        dense = {number for number in stated if number < self.num_hidden_layers}
        if dense != set(range(len(dense))):
            raise unsupported("mlp_only_layers has gaps", "llama.cpp needs the dense layers to be the first")
        return len(dense)


KEYS = {
    **decoder.KEYS,
    **experts.KEYS,
    **experts.WIDTH,
    **experts.SHARED_WIDTH,
    "leading_dense_block_count": "dense_layers",
    "expert_weights_norm": "norm_topk_prob",
}


def metadata(c: FlintConfig) -> Metadata:
    return {
        **decoder.rope_metadata(c),
        **patterns.listed_windows(c.sliding_window, c.kinds),
        "attention.rope_pattern": np.array(c.kinds) == patterns.SLIDING,
        "expert_gating_func": experts.SIGMOID,
        "expert_shared_count": 1,
    }


def rules(c: FlintConfig) -> Iterator[Rule]:
    hidden, heads = c.hidden_size, (c.num_attention_heads,)
    sinks = Either(*(Weight(f"self_attn.{name}", "attn_sinks.weight", heads) for name in ("softmax_offset", "sinks")))
    attention = *decoder.pre_norms(c), *decoder.attention(c), *decoder.head_norms(c), sinks
    dense = tuple(decoder.mlp("mlp", hidden, c.intermediate_size))
    sparse = (
        *experts.routed(c.num_experts, hidden, c.moe_intermediate_size),
        *decoder.mlp("mlp.shared_expert", hidden, c.shared_expert_intermediate_size, suffix="_shexp"),
    )
    yield from decoder.embeddings_and_head(c, always_head=True)
    for number in range(c.num_hidden_layers):
        yield decoder.layer(number, *attention, *(dense if number < c.dense_layers else sparse))


def restore(file: Header) -> Settings:
    experts.require_gating(file, experts.SIGMOID)
    file.unread -= {"attention.rope_pattern", "expert_shared_count"}
    dense = min(file.count("leading_dense_block_count", 0), file.layers)
    return decoder.restore(file) | patterns.restore_listed(file) | {"mlp_only_layers": list(range(dense))}


FAMILIES = [
    Family(
        name="Flint",
        architectures=classes("flint", "Flint"),
        target="flint",
        config=FlintConfig,
        keys=KEYS,
        metadata=metadata,
        rules=rules,
        restore=restore,
    )
]
