"""Command R7B and Command A: Cohere with a sliding window, and no RoPE in its full layers."""

from dataclasses import dataclass

from ...formats.metadata import Metadata
from ..family import Family, classes
from ..mapping import decoder, patterns
from . import cohere


@dataclass(frozen=True, kw_only=True)
class Cohere2Config(cohere.CohereConfig):
    FIXED = cohere.CohereConfig.FIXED | {"use_qk_norm": False}
    HARMLESS = ("layer_switch",)  # restates the pattern
    ASSUMED = {
        "order_of_interleaved_layers": "local_attn_first",
        "position_embedding_type": "rope_gptj",
        "rotary_pct": 1,
        "use_parallel_embedding": (True, False),
        **dict.fromkeys(("use_embedding_sharing", "use_gated_activation", "use_parallel_block"), True),
    }

    rope_theta: float = 10000.0
    sliding_window: int | None = 4096
    sliding_window_pattern: int = 4
    layer_types: list[str] | None = None


def metadata(c: Cohere2Config) -> Metadata:
    c.require_positive("sliding_window_pattern")
    period = patterns.period_of(c.layer_types, c.sliding_window_pattern, c.num_hidden_layers, patterns.SLIDING)
    return decoder.rope_metadata(c) | patterns.window_metadata(c.sliding_window, period)


FAMILIES = [
    Family(
        name="Cohere 2",
        architectures=classes("cohere2", "Cohere2"),
        target="cohere2",
        config=Cohere2Config,
        keys=cohere.KEYS,
        metadata=metadata,
        rules=cohere.model,
        restore=lambda file: decoder.restore(file) | patterns.restore_window(file, 4),
    )
]
