"""Mixtral: Mistral with routed experts."""

from collections.abc import Iterator
from dataclasses import dataclass

from ..family import Family, classes
from ..mapping import decoder, experts
from ..mapping.rules import Either, Group, Rule
from .mistral import MistralConfig


@dataclass(frozen=True, kw_only=True)
class MixtralConfig(MistralConfig):
    ALIASES = {"num_local_experts": ("num_experts",)}

    rms_norm_eps: float = 1e-5
    rope_theta: float = 1e6
    sliding_window: int | None = None
    num_local_experts: int = 8
    num_experts_per_tok: int = 2


def feed_forward(c: MixtralConfig, module: str) -> Rule:
    count, hidden = c.num_local_experts, c.hidden_size
    weights = experts.weights("experts", count, hidden, c.intermediate_size, experts.W1_W3_W2)
    return Group(f"{module}.", "", (experts.router("gate", count, hidden), weights))


def rules(c: MixtralConfig) -> Iterator[Rule]:
    yield from decoder.embeddings_and_head(c)
    yield from decoder.layers(
        c,
        *decoder.pre_norms(c),
        *decoder.attention(c, interleave=True),
        Either(feed_forward(c, "block_sparse_moe"), feed_forward(c, "mlp")),
    )


FAMILIES = [
    Family(
        name="Mixtral",
        architectures=classes("mixtral", "Mixtral"),
        target="llama",
        config=MixtralConfig,
        keys=decoder.KEYS | experts.KEYS | {"expert_count": "num_local_experts"},
        metadata=lambda c: decoder.without_window(c, c.sliding_window),
        rules=rules,
        restore=decoder.restore,
        recognises=lambda file: file.count("expert_count", 0) > 0,
    )
]
