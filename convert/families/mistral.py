"""Mistral, which is Llama with a sliding window, and Ministral 3, which also scales its queries by their position."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

from ...formats.metadata import Metadata
from ..family import Family, classes
from ..mapping import decoder
from ..mapping.header import Header, Settings
from . import llama


@dataclass(frozen=True, kw_only=True)
class MistralConfig(llama.LlamaConfig):
    HARMLESS = ("layer_types",)  # says which layers have the window, which is warned of for any

    intermediate_size: int = 14336
    num_key_value_heads: int | None = 8
    max_position_embeddings: int = 131072
    sliding_window: int | None = 4096


@dataclass(frozen=True, kw_only=True)
class Ministral3Config(MistralConfig):
    DEFAULT_ROPE = {
        "rope_type": "yarn",
        "rope_theta": 1e6,
        "factor": 16.0,
        "original_max_position_embeddings": 16384,
        "mscale": 1.0,
        "mscale_all_dim": 1.0,
        "llama_4_scaling_beta": 0.1,
    }
    SCALES_QUERIES = True

    vocab_size: int = 131072
    num_hidden_layers: int = 34
    head_dim: int | None = 128
    max_position_embeddings: int = 262144
    rms_norm_eps: float = 1e-5
    sliding_window: int | None = None

    @classmethod
    def read(cls, raw: Mapping[str, Any]) -> Any:
        """The multimodal class wraps a plain Mistral unless told otherwise, and that has other defaults."""
        return super().read(raw) if raw.get("model_type") in (None, "ministral3") else MistralConfig.read(raw)


def metadata(c: MistralConfig) -> Metadata:
    decoder.warn_of_window(c, c.sliding_window)
    keys = c.rope.metadata(c.head_size, reads_betas=True)
    if c.SCALES_QUERIES and (beta := c.rope.llama_4_scaling_beta):
        keys |= {"attention.temperature_scale": beta, "rope.scaling.original_context_length": c.rope.original_context}
    return keys


def restore(file: Header) -> Settings:
    settings = decoder.restore(file)
    scaling = settings["rope_scaling"]
    scaling["llama_4_scaling_beta"] = file.real("attention.temperature_scale", 0.0)
    context = file.count("rope.scaling.original_context_length", file.count("context_length"))
    scaling.setdefault("original_max_position_embeddings", context)
    if weight := file.real("rope.scaling.yarn_log_multiplier", 0.0):
        scaling |= {"mscale": 1.0, "mscale_all_dim": weight}
    return settings


FAMILIES = [
    Family(
        name="Mistral",
        architectures=classes("mistral", "Mistral"),
        target="llama",
        config=MistralConfig,
        keys=decoder.KEYS,
        metadata=lambda c: decoder.without_window(c, c.sliding_window),
        rules=llama.rules,
    ),
    Family(
        name="Mistral 3",
        architectures=classes("ministral3", "Ministral3", "Mistral3ForConditionalGeneration", "Mistral3Model"),
        target="mistral3",
        config=Ministral3Config,
        keys=decoder.KEYS,
        metadata=metadata,
        rules=llama.rules,
        restore=restore,
    ),
]
