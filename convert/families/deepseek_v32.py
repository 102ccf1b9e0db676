"""DeepSeek V3.2: V3 with sparse attention (DSA), in which an indexer picks the tokens that each query attends to."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import ClassVar

from ...formats.metadata import Metadata
from ..family import Family, classes
from ..mapping import decoder, mtp
from ..mapping.config import unsupported
from ..mapping.rules import Group, Maybe, Rule
from . import deepseek

INDEXER_NORM_EPS = 1e-6


@dataclass(frozen=True, kw_only=True)
class V32Config(deepseek.ListedLayersConfig):
    HARMLESS: ClassVar[tuple[str, ...]] = ("layer_types",)  # all of one kind

    max_position_embeddings: int = 163840
    index_topk: int = 2048
    index_head_dim: int = 128
    index_n_heads: int = 64


KEYS = deepseek.KEYS | {
    "attention.indexer.head_count": "index_n_heads",
    "attention.indexer.key_length": "index_head_dim",
    "attention.indexer.top_k": "index_topk",
}


def metadata(c: V32Config) -> Metadata:
    c.require_positive("qk_nope_head_dim")
    if not c.q_lora_rank:
        raise unsupported("there is no q_lora_rank", "this architecture's indexer needs one")
    c.require_at_most("qk_rope_head_dim", c.index_head_dim)
    c.rope.require(mscale_all_dim=deepseek.USUAL_MSCALES)
    return deepseek.metadata(c)


def indexer(c: V32Config) -> Rule:
    heads, size = c.index_n_heads, c.index_head_dim
    parts = (
        decoder.linear("wq_b", "attn_q_b", (heads * size, c.q_lora_rank or c.hidden_size)),
        decoder.linear("wk", "attn_k", (size, c.hidden_size)),
        decoder.layer_norm("k_norm", "k_norm", size),
        decoder.linear("weights_proj", "proj", (heads, c.hidden_size)),
    )
    return Group("self_attn.indexer.", "indexer.", parts)


def rules(c: V32Config, needs_indexer: Callable[[int], bool] = lambda _: True) -> Iterator[Rule]:
    def block(number: int) -> Iterator[Rule]:
        yield from deepseek.block(c, number)
        yield indexer(c) if needs_indexer(number) else Maybe(indexer(c))

    yield from decoder.embeddings_and_head(c)
    for number in range(c.num_hidden_layers):
        yield decoder.layer(number, *block(number))
    yield Maybe(mtp.last_layer(c, block(c.num_hidden_layers)))


FAMILIES = [
    Family(
        name="DeepSeek V3.2",
        architectures=classes("deepseek_v32", "DeepseekV32"),
        target="deepseek32",
        config=V32Config,
        keys=KEYS,
        metadata=metadata,
        rules=rules,
        tensor_metadata=mtp.layer_counts,
        restore=deepseek.restore,
    )
]
