"""Granite: Llama with four multipliers."""

from dataclasses import dataclass

from ..family import Family, classes
from ..mapping import decoder
from . import llama


@dataclass(frozen=True, kw_only=True)
class GraniteConfig(llama.LlamaConfig):
    embedding_multiplier: float = 1.0
    attention_multiplier: float = 1.0
    residual_multiplier: float = 1.0
    logits_scaling: float = 1.0


KEYS = decoder.KEYS | {
    "embedding_scale": "embedding_multiplier",
    "attention.scale": "attention_multiplier",
    "residual_scale": "residual_multiplier",
    "logit_scale": "logits_scaling",
}


FAMILIES = [
    Family(
        name="Granite",
        architectures=classes("granite", "Granite"),
        target="granite",
        config=GraniteConfig,
        keys=KEYS,
        metadata=decoder.rope_metadata,
        rules=llama.rules,
        restore=decoder.restore_with_biases,
    )
]
