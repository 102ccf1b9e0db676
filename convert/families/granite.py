"""Granite: Llama with four multipliers."""

from dataclasses import dataclass

from ..family import Family, classes
from ..mapping import decoder
from ..mapping.header import Header, Settings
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


def has_rope(file: Header) -> bool:
    """For Granite, llama.cpp reads this key as whether there is RoPE at all."""
    return file.get("rope.scaling.finetuned", bool, True)


def restore(file: Header) -> Settings:
    if not has_rope(file):
        raise file.error("rope.scaling.finetuned", "false, which switches RoPE off, as transformers' Granite cannot")
    return decoder.restore_with_biases(file)


FAMILIES = [
    Family(
        name="Granite",
        architectures=classes("granite", "Granite"),
        target="granite",
        config=GraniteConfig,
        keys=KEYS,
        metadata=decoder.rope_metadata,
        rules=llama.rules,
        restore=restore,
    )
]
