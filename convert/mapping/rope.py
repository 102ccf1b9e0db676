"""Rotary position embeddings: every spelling in a config, and what llama.cpp needs to compute the same angles."""

import math
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np

from ...formats.metadata import Metadata
from ...quant.errors import FormatError, UnsupportedError, warn
from .config import Config
from .rules import Computed, Rule


@dataclass(frozen=True, kw_only=True)
class Rope(Config):
    ALIASES = {"rope_type": ("type",)}

    rope_type: str = "default"
    rope_theta: float
    partial_rotary_factor: float = 1.0
    factor: float | None = None
    max_position_embeddings: int
    original_max_position_embeddings: int | None = None
    # Llama 3
    low_freq_factor: float = 1.0
    high_freq_factor: float = 4.0
    # YaRN
    attention_factor: float | None = None
    mscale: float | None = None
    mscale_all_dim: float | None = None
    beta_fast: float = 32.0
    beta_slow: float = 1.0

    @classmethod
    def merge(cls, *settings: Mapping[str, Any] | None) -> "Rope":
        """From dictionaries of which later ones win. A null never hides a stated value."""
        return cls.read({key: value for each in settings for key, value in (each or {}).items() if value is not None})

    def __post_init__(self) -> None:
        self.require_positive("rope_theta", "partial_rotary_factor", "original_context", "stretch", "low_freq_factor")
        if self.rope_type in ("linear", "llama3") and self.factor is None:
            raise FormatError(f"config.json: RoPE of type {self.rope_type!r} needs a factor")

    @property
    def original_context(self) -> int:
        return self.original_max_position_embeddings or self.max_position_embeddings

    @property
    def stretch(self) -> float:
        return self.max_position_embeddings / self.original_context if self.factor is None else self.factor

    def metadata(self, head_size: int) -> Metadata:
        keys: Metadata = {"rope.freq_base": self.rope_theta, "rope.dimension_count": self.dimensions(head_size)}
        if self.rope_type in ("linear", "yarn"):
            keys |= {"rope.scaling.type": self.rope_type, "rope.scaling.factor": self.stretch}
        if self.rope_type == "yarn":
            keys |= self._yarn()
        elif self.rope_type == "dynamic":
            warn(f"llama.cpp has no dynamic RoPE: results differ past {self.max_position_embeddings} tokens")
        elif self.rope_type not in ("default", "linear", "llama3"):
            raise UnsupportedError(
                f"config.json: llama.cpp has no RoPE of type {self.rope_type!r} for this architecture"
            )
        return keys

    def rules(self, head_size: int) -> Iterator[Rule]:
        if self.rope_type == "llama3":
            yield Computed("rope_freqs.weight", self._llama3_divisors(self.dimensions(head_size)))

    def dimensions(self, head_size: int) -> int:
        return int(head_size * self.partial_rotary_factor)

    def _yarn(self) -> Metadata:
        def magnitude(weight: float = 1.0) -> float:
            return 1 + 0.1 * weight * math.log(max(self.stretch, 1))

        if (self.beta_fast, self.beta_slow) != (32, 1):
            warn(f"run llama.cpp with --yarn-beta-fast {self.beta_fast:g} --yarn-beta-slow {self.beta_slow:g}")
        wanted = self.attention_factor
        if wanted is None:
            both = self.mscale and self.mscale_all_dim
            wanted = magnitude(self.mscale or 1) / magnitude(self.mscale_all_dim or 1) if both else magnitude()
        keys: Metadata = {"rope.scaling.original_context_length": self.original_context}
        # llama.cpp applies the usual magnitude by itself, and multiplies it by this key.
        return keys if wanted == magnitude() else keys | {"rope.scaling.attn_factor": wanted / magnitude()}

    def _llama3_divisors(self, dimensions: int) -> np.ndarray:
        """Slow frequencies are divided by the factor, fast ones are kept, and those between are blended."""
        frequencies = self.rope_theta ** (-np.arange(0, dimensions, 2) / dimensions)
        turns = self.original_context * frequencies / (2 * math.pi)
        kept = np.interp(turns, [self.low_freq_factor, self.high_freq_factor], [0, 1])
        return np.asarray(1 / (kept + (1 - kept) / self.stretch))
