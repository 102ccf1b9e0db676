"""Granite's mixtures of experts, with or without a shared expert."""

from collections.abc import Iterator
from dataclasses import dataclass

from ...formats.metadata import Metadata
from ..family import Family, classes
from ..mapping import decoder, experts
from ..mapping.header import Header, Settings
from ..mapping.rules import Either, Rule
from . import granite


@dataclass(frozen=True, kw_only=True)
class GraniteMoeConfig(granite.GraniteConfig):
    num_local_experts: int = 8
    num_experts_per_tok: int = 2
    shared_intermediate_size: int = 0


KEYS = (
    granite.KEYS
    | experts.KEYS
    | {"expert_count": "num_local_experts", "expert_feed_forward_length": "intermediate_size"}
)
SHARED = classes("granitemoeshared", "GraniteMoeShared")


def metadata(c: GraniteMoeConfig) -> Metadata:
    return decoder.rope_metadata(c) | {"expert_shared_feed_forward_length": c.shared_intermediate_size}


def fused(module: str, hidden: int, width: int, suffix: str, stack: int = 0) -> Rule:
    names = f"{module}.input_linear.weight", f"{module}.output_linear.weight"
    return experts.fused_mlp(*names, hidden, width, suffix=suffix, stack=stack)


def routed(c: GraniteMoeConfig) -> Iterator[Rule]:
    count, hidden, width = c.num_local_experts, c.hidden_size, c.intermediate_size
    routers = "block_sparse_moe.router.layer", "block_sparse_moe.router"
    yield Either(*(experts.router(name, count, hidden) for name in routers))
    yield Either(
        fused("block_sparse_moe", hidden, width, "_exps", count),
        experts.weights("block_sparse_moe.experts", count, hidden, width),
    )


def feed_forward(c: GraniteMoeConfig) -> Iterator[Rule]:
    yield from routed(c)
    if c.shared_intermediate_size:
        yield fused("shared_mlp", c.hidden_size, c.shared_intermediate_size, "_shexp")


def rules(c: GraniteMoeConfig) -> Iterator[Rule]:
    yield from decoder.embeddings_and_head(c)
    yield from decoder.layers(c, *decoder.pre_norms(c), *decoder.attention(c, interleave=True), *feed_forward(c))


def restore(file: Header) -> Settings:
    settings = granite.restore(file)
    if width := file.get("expert_shared_feed_forward_length", int):
        settings |= {"model_type": SHARED[0], "architectures": [SHARED[1]], "shared_intermediate_size": width}
    return settings


FAMILIES = [
    Family(
        name="Granite MoE",
        architectures=classes("granitemoe", "GraniteMoe", *SHARED),
        target="granitemoe",
        config=GraniteMoeConfig,
        keys=KEYS,
        metadata=metadata,
        rules=rules,
        restore=restore,
    )
]
