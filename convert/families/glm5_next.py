"""GLM-5-Next: Kimi Delta Attention and sparse latent attention without RoPE, between hyper-connections."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from typing import Any, Self

import numpy as np

from ...formats.metadata import Metadata
from ...formats.tensors import Tensor
from ..family import Family
from ..mapping import decoder, experts, hyper_connections, kda, mtp, patterns
from ..mapping.config import checked, invalid, unsupported
from ..mapping.patterns import FULL, LINEAR
from ..mapping.rules import Group, Maybe, Rename, Rule, Weight
from . import deepseek, deepseek_v32, glm_moe_dsa

USUAL_LOWER_BOUND = -5.0
_SPARSE_KINDS = "indexed_attention", "deepseek_sparse_attention"


@dataclass(frozen=True, kw_only=True)
class Glm5NextConfig(glm_moe_dsa.GlmMoeDsaConfig, kda.KdaConfig):
    FIXED = deepseek.V3Config.FIXED | {"qk_rope_head_dim": 0, "hc_mult": hyper_connections.MIXED_STREAMS}
    HARMLESS = ("linear_lower_bound",)  # read as `fastest_decay`
    ASSUMED = dict.fromkeys(("mhc", "mla_use_nope", "index_kpool_compress"), True)

    hidden_size: int = 4096
    num_hidden_layers: int = 45
    max_position_embeddings: int = 1048576
    q_lora_rank: int | None = 1536
    qk_nope_head_dim: int = 256
    qk_rope_head_dim: int = 0
    n_routed_experts: int = 288
    swiglu_limit: float = 10.0
    linear_num_heads: int = 64
    fastest_decay: float | None = -USUAL_LOWER_BOUND
    index_kpool: int = 16
    index_kpool_always_select_tail: bool = True
    hc_mult: int = hyper_connections.MIXED_STREAMS
    hc_sinkhorn_iters: int = 20
    hc_eps: float = 1e-6

    @classmethod
    def read(cls, raw: Mapping[str, Any]) -> Self:
        """The lower bound on the logarithm of the decay is negative, which no field can be."""
        bound = raw.get("linear_lower_bound", USUAL_LOWER_BOUND)
        if (nested := raw.get("linear_attn_config")) is not None:
            bound = checked("linear_attn_config", nested, dict).get("gate_lower_bound", bound)
            bound = USUAL_LOWER_BOUND if bound is None and nested.get("safe_gate", True) else bound
        if bound is not None and not (type(bound) in (int, float) and bound < 0):
            raise invalid(f"the lower bound of the forget gate is {bound!r:.60}", "it must be a negative number")
        return super().read({**raw, "fastest_decay": bound and -bound})

    @property
    def head_size(self) -> int:
        return self.qk_nope_head_dim

    @property
    def kinds(self) -> list[str]:
        stated = self.layer_types or patterns.every(4, self.num_hidden_layers, LINEAR)
        kinds = [FULL if kind in _SPARSE_KINDS else kind for kind in stated]
        return patterns.checked_types(kinds, self.num_hidden_layers, LINEAR)

    @property
    def first_indexed_layer(self) -> int:
        if FULL not in self.kinds:
            raise unsupported("layer_types has only linear attention", "llama.cpp needs an indexed layer too")
        return self.kinds.index(FULL)


KEYS = {key: name for key, name in deepseek_v32.KEYS.items() if name != "qk_rope_head_dim"} | {
    **kda.KEYS,
    **hyper_connections.MIXED_KEYS,
    "swiglu_clamp_exp": "swiglu_limit",
    "attention.indexer.kpool": "index_kpool",
    "attention.indexer.kpool_select_tail": "index_kpool_always_select_tail",
}


def metadata(c: Glm5NextConfig) -> Metadata:
    if c.index_kpool == 1:
        raise unsupported("index_kpool is 1", "llama.cpp needs at least two tokens in a pool")
    c.require_multiple("index_topk", c.index_kpool)
    return {
        **deepseek.latent_metadata(c),
        **experts.group_metadata(c),
        **({} if c.fastest_decay is None else {"kda.gate_lower_bound": -c.fastest_decay}),
        "rope.dimension_count": 0,
        "attention.layer_norm_epsilon": deepseek_v32.INDEXER_NORM_EPS,
        "attention.indexer.types": np.array(c.indexes),
    }


def tensor_metadata(c: Glm5NextConfig, tensors: Mapping[str, Tensor]) -> Metadata:
    """llama.cpp tells the attention layers, an MTP layer among them, by their having heads."""
    counts = mtp.layer_counts(c, tensors)
    heads = [int(kind == FULL) for kind in c.kinds] + [1] * bool(counts)
    return counts | {"attention.head_count_kv": patterns.by_layer(heads)}


def indexer(c: Glm5NextConfig) -> Iterator[Rule]:
    yield deepseek_v32.indexer(c)
    for part, shape in {"ape": (c.index_kpool, c.index_head_dim), "gate": (c.index_head_dim, c.hidden_size)}.items():
        yield Weight(f"self_attn.indexer.index_kpool_compress_{part}", f"indexer_compressor_{part}.weight", shape)


def block(c: Glm5NextConfig, number: int, kind: str, *, indexes: bool) -> Iterator[Rule]:
    if kind == LINEAR:
        yield from decoder.pre_norms(c)
        yield Group("self_attn.", "", kda.rules(c, (c.linear_num_heads,)))
        yield from experts.grouped(c, number, biased=True)
        return
    yield from deepseek.block(c, number)
    if indexes:
        yield from indexer(c)


def rules(c: Glm5NextConfig) -> Iterator[Rule]:
    streams = [*hyper_connections.around_blocks(c.hc_mult, c.hidden_size, mixed=True)]
    yield Rename(r"\.hc_(attn|ffn)_", r".\1_hc.")
    yield kda.INTO_FORGET_GATE
    yield from decoder.embeddings_and_head(c, always_head=True)
    for number, (kind, indexes) in enumerate(zip(c.kinds, c.indexes, strict=True)):
        yield decoder.layer(number, *block(c, number, kind, indexes=indexes), *streams)
    yield Maybe(mtp.last_layer(c, block(c, c.num_hidden_layers, FULL, indexes=True)))


FAMILIES = [
    Family(
        name="GLM-5-Next",
        architectures=("glm5_next_text", "Glm5NextForConditionalGeneration", "Glm5NextModel", "glm5_next"),
        target="glm5-next",
        config=Glm5NextConfig,
        keys=KEYS,
        metadata=metadata,
        rules=rules,
        tensor_metadata=tensor_metadata,
    )
]
