"""Rotary position embeddings: every spelling in a config, and what llama.cpp needs to compute the same angles."""

import math
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np

from ...formats.metadata import Metadata
from ...quant.errors import warn
from .config import Config, invalid
from .header import Header, Settings
from .rules import Computed, Rule

BASIC_TYPES: tuple[str, ...] = ("default", "linear", "yarn", "dynamic")
# These need a tensor of frequency factors, which llama.cpp reads for a few architectures only.
WITH_FREQUENCY_FACTORS: tuple[str, ...] = (*BASIC_TYPES, "llama3", "longrope")

_DEFAULT_BETAS = 32.0, 1.0
_LLAMA3_CONTEXT = 8192
_FACTOR_TABLES = {"rope_freqs.weight", "rope_factors_long.weight"}


@dataclass(frozen=True, kw_only=True)
class Rope(Config):
    ALIASES = {"rope_type": ("type",)}
    # transformers leaves `type` as it was when it renames a kind. For text, all the axes of M-RoPE count alike.
    HARMLESS = ("type", "mrope_interleaved", "finetuned")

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
    truncate: bool = True
    # LongRoPE
    long_factor: list[float] | None = None
    short_factor: list[float] | None = None
    # Ministral 3, and Qwen's multimodal positions
    llama_4_scaling_beta: float = 0.0
    mrope_section: list[int] | None = None

    @classmethod
    def merge(cls, *settings: Mapping[str, Any] | None) -> "Rope":
        """From dictionaries of which later ones win. A null never hides a stated value."""
        return cls.read({key: value for each in settings for key, value in (each or {}).items() if value is not None})

    def __post_init__(self) -> None:
        self.require_positive(
            "rope_theta", "partial_rotary_factor", "original_context", "scaling_factor", "low_freq_factor"
        )
        if self.rope_type in ("linear", "llama3") and self.factor is None:
            raise invalid(f"RoPE of type {self.rope_type!r} needs a factor")

    def unknown_keys(self, raw: Mapping[str, Any]) -> dict[str, Any]:
        """Qwen's audio models repeat `mrope_interleaved` under a shorter name."""
        unknown = super().unknown_keys(raw)
        return {name: value for name, value in unknown.items() if not (self.mrope_section and name == "interleaved")}

    @property
    def original_context(self) -> int:
        return self.original_max_position_embeddings or self.max_position_embeddings

    @property
    def scaling_factor(self) -> float:
        return self.max_position_embeddings / self.original_context if self.factor is None else self.factor

    @property
    def magnitude(self) -> float:
        """What the rotated values are multiplied by: transformers' `attention_factor`, YaRN's mscale."""
        if self.rope_type not in ("yarn", "longrope"):
            return 1.0
        if self.attention_factor is not None:
            return self.attention_factor
        factor = self.scaling_factor
        if self.rope_type == "longrope":
            return math.sqrt(1 + math.log(max(factor, 1)) / math.log(max(self.original_context, 2)))
        if self.mscale and self.mscale_all_dim:
            return yarn_magnitude(factor, self.mscale) / yarn_magnitude(factor, self.mscale_all_dim)
        return yarn_magnitude(factor)

    def dimensions(self, head_size: int) -> int:
        count = int(head_size * self.partial_rotary_factor)
        if count % 2 or not 0 < count <= head_size:
            raise invalid(f"RoPE cannot rotate {count} of a head's {head_size} values in pairs")
        return count

    def metadata(self, head_size: int, *, reads_betas: bool = False) -> Metadata:
        """`reads_betas` is for the architectures in which llama.cpp takes YaRN's betas from the file."""
        keys: Metadata = {"rope.freq_base": self.rope_theta, "rope.dimension_count": self.dimensions(head_size)}
        if self.rope_type in ("linear", "yarn"):
            keys |= {"rope.scaling.type": self.rope_type, "rope.scaling.factor": self.scaling_factor}
        if self.rope_type == "yarn":
            keys |= self._yarn(reads_betas)
        elif self.rope_type == "longrope":
            keys |= self._longrope()
        elif self.rope_type == "dynamic":
            cause = f"llama.cpp has no dynamic RoPE: results differ past {self.max_position_embeddings} tokens"
            warn("runtime-differs", "rope_type", cause)
        return keys

    def rules(self, head_size: int) -> Iterator[Rule]:
        count = self.dimensions(head_size)
        if self.rope_type == "llama3":
            yield Computed("rope_freqs.weight", self.llama3_factors(count))
        elif self.rope_type == "longrope":
            for name, factors in (("long", self.long_factor), ("short", self.short_factor)):
                if factors is None or len(factors) != count // 2 or not all(factors):
                    raise invalid(f"{name}_factor must hold {count // 2} positive numbers")
                yield Computed(f"rope_factors_{name}.weight", np.array(factors))

    def _yarn(self, reads_betas: bool) -> Metadata:
        keys: Metadata = {"rope.scaling.original_context_length": self.original_context}
        fast, slow = self.beta_fast or _DEFAULT_BETAS[0], self.beta_slow or _DEFAULT_BETAS[1]
        if (fast, slow) != _DEFAULT_BETAS:
            if not reads_betas:
                remedy = f"run llama.cpp with --yarn-beta-fast {fast:g} --yarn-beta-slow {slow:g}"
                warn("runtime-differs", "beta_fast", "llama.cpp does not read YaRN's betas from this file", remedy)
            keys |= {"rope.scaling.yarn_beta_fast": fast, "rope.scaling.yarn_beta_slow": slow}
        if not self.truncate:
            cause = "llama.cpp ignores YaRN's truncate=false, so some RoPE frequencies differ slightly"
            warn("runtime-differs", "truncate", cause)
        # llama.cpp applies the usual magnitude by itself, and multiplies it by this key.
        if (correction := self.magnitude / yarn_magnitude(self.scaling_factor)) != 1:
            keys["rope.scaling.attn_factor"] = correction
        return keys

    def _longrope(self) -> Metadata:
        if self.long_factor != self.short_factor:
            cause = "llama.cpp uses LongRoPE's long factors for short texts too"
            warn("runtime-differs", "long_factor", f"with --ctx-size above {self.original_context}, {cause}")
        return {
            "rope.scaling.type": "longrope",
            "rope.scaling.original_context_length": self.original_context,
            "rope.scaling.attn_factor": self.magnitude,
        }

    def llama3_factors(self, dimensions: int) -> np.ndarray:
        """Slow frequencies are divided by the factor, fast ones are kept, and those between are blended."""
        frequencies = self.rope_theta ** (-np.arange(0, dimensions, 2) / dimensions)
        turns = self.original_context * frequencies / (2 * math.pi)
        kept = np.interp(turns, [self.low_freq_factor, self.high_freq_factor], [0, 1])
        return np.asarray(1 / (kept + (1 - kept) / self.scaling_factor))


def yarn_magnitude(factor: float, mscale: float = 1.0) -> float:
    return 1 + 0.1 * mscale * math.log(max(factor, 1))


def restore(file: Header, head_size: int) -> Settings:
    """A file's RoPE in the older spelling, which every version of transformers reads."""
    base, dimensions = file.real("rope.freq_base", 10000.0), file.count("rope.dimension_count", head_size)
    settings: Settings = {"rope_theta": base, "rope_scaling": _scaling(file, base, dimensions)}
    if dimensions != head_size:
        settings["partial_rotary_factor"] = dimensions / head_size
    return settings


def _scaling(file: Header, base: float, dimensions: int) -> Settings:
    kind = file.get("rope.scaling.type", str, "linear")
    factor = file.real("rope.scaling.factor", file.real("rope.scale_linear", 1.0)) or 1.0
    context = file.count("context_length")
    original = {"original_max_position_embeddings": file.count("rope.scaling.original_context_length", context)}
    if kind in ("linear", "yarn") and factor != 1 and file.tensors.keys() & _FACTOR_TABLES:
        raise file.error("rope.scaling.factor", "beside a table of RoPE factors, and transformers applies only one")
    if "rope_freqs.weight" in file.tensors:
        return _from_factors(file.table("rope_freqs.weight", dimensions // 2), base, context)
    if "rope_factors_long.weight" in file.tensors:
        tables = {f"{n}_factor": file.table(f"rope_factors_{n}.weight", dimensions // 2) for n in ("long", "short")}
        magnitude = file.real("rope.scaling.attn_factor", 1.0)
        return {"rope_type": "longrope", **original, **tables, "attention_factor": magnitude}
    if kind == "yarn":
        betas = zip(("beta_fast", "beta_slow"), _DEFAULT_BETAS, strict=True)
        yarn = {"rope_type": kind, "factor": factor, **original}
        yarn |= {name: file.real(f"rope.scaling.yarn_{name}", usual) for name, usual in betas}
        if correction := file.real("rope.scaling.attn_factor", 0.0):
            yarn["attention_factor"] = correction * yarn_magnitude(factor)
        elif magnitude := file.real("rope.scaling.yarn_attn_factor", 0.0):
            yarn["attention_factor"] = magnitude
        return yarn
    return {"rope_type": "default"} if kind == "none" or factor == 1 else {"rope_type": kind, "factor": factor}


def _from_factors(factors: list[float], base: float, context: int) -> Settings:
    """The published settings of Llama 3 or Llama 4, if they give these factors. LongRoPE can state any others."""
    llama3 = {
        "rope_type": "llama3",
        "factor": max(factors),
        "low_freq_factor": 1.0,
        "original_max_position_embeddings": _LLAMA3_CONTEXT,
    }
    for published in (llama3 | {"high_freq_factor": high} for high in (4.0, 1.0)):
        guess = Rope.merge(published, {"rope_theta": base, "max_position_embeddings": context})
        if np.allclose(guess.llama3_factors(2 * len(factors)), factors, rtol=1e-5):
            return published
    unscaled = {"factor": 1.0, "attention_factor": 1.0, "original_max_position_embeddings": context}
    return {"rope_type": "longrope", "long_factor": factors, "short_factor": factors, **unscaled}
