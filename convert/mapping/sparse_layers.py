"""Mixtures of experts whose config lists each layer's MLP as dense or sparse, and counts `num_experts`."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from typing import ClassVar

from ...formats.metadata import Metadata
from . import decoder, experts
from .header import Header, Settings
from .rules import Rule


@dataclass(frozen=True, kw_only=True)
class SparseConfig(decoder.DecoderConfig):
    FIXED = decoder.DecoderConfig.FIXED | {"attention_bias": False}
    ALIASES: ClassVar[Mapping[str, tuple[str, ...]]] = {"num_experts": ("num_local_experts",)}

    rms_norm_eps: float = 1e-5
    num_experts: int
    num_experts_per_tok: int = 8
    num_shared_experts: int = 1
    first_k_dense_replace: int = 1
    mlp_layer_types: list[str] | None = None

    @property
    def dense_layers(self) -> int:
        if self.mlp_layer_types is None:
            return min(self.first_k_dense_replace, self.num_hidden_layers)
        return experts.leading_dense(self.mlp_layer_types, self.num_hidden_layers)


KEYS = decoder.KEYS | experts.KEYS | {"leading_dense_block_count": "dense_layers"}


def shared_metadata(c: SparseConfig, width: int) -> Metadata:
    """`width` is that of one expert."""
    count = c.num_shared_experts
    return {"expert_shared_count": count, "expert_shared_feed_forward_length": count * width}


def sparse(c: SparseConfig, width: int) -> Iterator[Rule]:
    """Routed experts of this width, and any shared ones."""
    yield from experts.routed(c.num_experts, c.hidden_size, width)
    if c.num_shared_experts:
        yield from decoder.mlp("mlp.shared_experts", c.hidden_size, c.num_shared_experts * width, suffix="_shexp")


def restore(file: Header) -> Settings:
    """Not every file counts its dense layers and shared experts, so the tensors are asked."""
    file.unread -= {"expert_shared_count", "expert_shared_feed_forward_length"}
    kinds = ["dense" if f"blk.{number}.ffn_down.weight" in file.tensors else "sparse" for number in range(file.layers)]
    shared = file.height("ffn_up_shexp.weight") // file.count("expert_feed_forward_length")
    return decoder.restore(file) | {"mlp_layer_types": kinds, "num_shared_experts": shared}
