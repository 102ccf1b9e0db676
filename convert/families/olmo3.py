"""OLMo 3: OLMo 2 with a sliding window in most layers, whose RoPE is never scaled."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

from ...formats.metadata import Metadata
from ..family import Family, classes
from ..mapping import decoder, patterns
from ..mapping.config import checked
from ..mapping.header import Header, Settings
from ..mapping.patterns import FULL, SLIDING
from ..mapping.rope import Rope
from . import olmo


@dataclass(frozen=True, kw_only=True)
class Olmo3Config(olmo.Olmo2Config):
    rope_theta: float = 500000.0
    sliding_window: int | None = 4096
    layer_types: list[str] | None = None

    def rope_of(self, kind: str) -> Settings:
        """Older configs have one section, whose scaling is for the full layers alone."""
        stated = self.rope_parameters or {}
        if not stated.keys() <= {FULL, SLIDING}:
            return stated if kind == FULL else {"rope_theta": stated.get("rope_theta")}
        return dict(checked(f"rope_parameters.{kind}", stated.get(kind) or {}, dict))

    @property
    def stated_rope(self) -> Mapping[str, Any]:
        return self.rope_of(FULL) | (self.rope_scaling or {})

    @property
    def rope_sections(self) -> Mapping[str, Mapping[str, Any]]:
        by_kind = {f"rope_parameters.{kind}": self.rope_of(kind) for kind in (FULL, SLIDING)}
        return by_kind | {"rope_scaling": self.rope_scaling or {}}


def metadata(c: Olmo3Config) -> Metadata:
    period = patterns.period_of(c.layer_types, 4, c.num_hidden_layers, SLIDING)
    if period == 1:
        return decoder.rope_metadata(c)
    outside = {"rope_theta": c.rope_theta, "max_position_embeddings": c.max_position_embeddings}
    local = Rope.merge(outside, c.rope_of(SLIDING))
    local.require(rope_type="default", partial_rotary_factor=1, rope_theta=c.rope.rope_theta)
    return decoder.rope_metadata(c) | patterns.window_metadata(c.sliding_window, period)


def restore(file: Header) -> Settings:
    settings = decoder.restore(file) | patterns.restore_listed(file, 4)
    plain = {"rope_type": "default", "rope_theta": settings.pop("rope_theta")}
    by_kind = {FULL: plain | settings.pop("rope_scaling"), SLIDING: plain}
    return settings | {"rope_parameters": by_kind}


FAMILIES = [
    Family(
        name="OLMo 3",
        architectures=classes("olmo3", "Olmo3"),
        target="olmo2",
        config=Olmo3Config,
        keys=decoder.KEYS,
        metadata=metadata,
        rules=olmo.olmo2_rules,
        restore=restore,
        recognises=lambda file: file.count("attention.sliding_window", 0) > 0,
    )
]
