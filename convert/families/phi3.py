"""Phi-3, 3.5 and 4: Llama with fused projections, and LongRoPE."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from typing import Any

from ...formats.metadata import Metadata
from ..family import Family, classes
from ..mapping import decoder
from ..mapping.header import Header, Settings
from ..mapping.rules import Rule


@dataclass(frozen=True, kw_only=True)
class Phi3Config(decoder.DecoderConfig):
    FIXED = {"hidden_act": "silu"}
    ASSUMED = {"full_attn_mod": 1, "interpolate_factor": 1}
    ROPE_TYPES = ("default", "linear", "longrope")

    vocab_size: int = 32064
    hidden_size: int = 3072
    intermediate_size: int = 8192
    max_position_embeddings: int = 4096
    original_max_position_embeddings: int | None = 4096
    rms_norm_eps: float = 1e-5
    sliding_window: int | None = None

    @property
    def stated_rope(self) -> Mapping[str, Any]:
        """LongRoPE went by two other names in the first configs."""
        stated = super().stated_rope
        renamed = stated.get("rope_type", stated.get("type")) in ("su", "yarn")
        return {**stated, "rope_type": "longrope"} if renamed else stated


def metadata(c: Phi3Config) -> Metadata:
    """llama.cpp warns of any window, even of the published ones that are wider than the context."""
    window = c.sliding_window if c.sliding_window and c.sliding_window < c.max_position_embeddings else 0
    return decoder.without_window(c, window) | {"attention.sliding_window": window}


def rules(c: Phi3Config) -> Iterator[Rule]:
    c.require_heads_fill_width()
    hidden = c.hidden_size
    yield from decoder.embeddings_and_head(c)
    yield from decoder.layers(
        c,
        *decoder.pre_norms(c),
        decoder.linear("self_attn.qkv_proj", "attn_qkv", (hidden + 2 * c.kv_heads * c.head_size, hidden)),
        decoder.linear("self_attn.o_proj", "attn_output", (hidden, hidden)),
        *decoder.fused_gate_up(c),
    )


def restore(file: Header) -> Settings:
    original = file.count("rope.scaling.original_context_length", file.count("context_length"))
    window = file.count("attention.sliding_window", 0) or None
    return decoder.restore(file) | {"original_max_position_embeddings": original, "sliding_window": window}


FAMILIES = [
    Family(
        name="Phi-3",
        architectures=classes("phi3", "Phi3"),
        target="phi3",
        config=Phi3Config,
        keys=decoder.KEYS,
        metadata=metadata,
        rules=rules,
        restore=restore,
    )
]
