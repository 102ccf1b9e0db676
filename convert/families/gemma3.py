"""Gemma 3: Gemma 2 with normalized heads in place of capped attention, and a RoPE for each kind of layer."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from typing import Any

from ...formats.metadata import Metadata
from ..family import Family, classes
from ..mapping import decoder, patterns
from ..mapping.header import Header, Settings
from ..mapping.rules import Rule
from . import gemma2


@dataclass(frozen=True, kw_only=True)
class Gemma3Config(gemma2.Gemma2Config):
    FIXED = gemma2.GemmaConfig.FIXED | {"rotary_fraction": 1, "attn_logit_softcapping": None}
    ROPE_TYPES = ("default", "linear")
    ROPE_BY_KIND = True
    LAYERS_OF_27B = 62

    vocab_size: int = 262208
    max_position_embeddings: int = 131072
    rope_theta: float = 1e6
    rope_local_base_freq: float = 10000.0
    sliding_window_pattern: int = 6
    final_logit_softcapping: float | None = None
    attn_logit_softcapping: float | None = None

    @property
    def stated_rope(self) -> Mapping[str, Any]:
        return {**self.rope_of(patterns.FULL), **(self.rope_scaling or {})}


def metadata(c: Gemma3Config) -> Metadata:
    c.require_positive("sliding_window_pattern")
    keys = decoder.rope_metadata(c) | gemma2.final_cap(c)
    period = patterns.period_of(c.layer_types, c.sliding_window_pattern, c.num_hidden_layers, patterns.SLIDING)
    if period > 1:
        keys |= patterns.window_metadata(c.sliding_window, period)
        keys["rope.freq_base_swa"] = c.sliding_base(c.rope_local_base_freq)
    return keys


def rules(c: Gemma3Config) -> Iterator[Rule]:
    return gemma2.model(
        c,
        *decoder.attention(c),
        decoder.norm("self_attn.q_norm", "attn_q_norm", c.head_size, [*gemma2.PLUS_ONE, *c.query_steps]),
        decoder.norm("self_attn.k_norm", "attn_k_norm", c.head_size, gemma2.PLUS_ONE),
    )


def restore(file: Header) -> Settings:
    return {
        **decoder.restore(file),
        **patterns.restore_window(file, 6, 0),
        **Gemma3Config.restore_scalar(file),
        "rope_local_base_freq": file.real("rope.freq_base_swa", 10000.0),
        "final_logit_softcapping": file.real("final_logit_softcapping", 0.0) or None,
    }


FAMILIES = [
    Family(
        name="Gemma 3",
        architectures=classes("gemma3_text", "Gemma3", "Gemma3TextModel", "Gemma3ForConditionalGeneration"),
        target="gemma3",
        config=Gemma3Config,
        keys=decoder.KEYS,
        metadata=metadata,
        rules=rules,
        restore=restore,
    )
]
