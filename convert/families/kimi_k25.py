"""Kimi K2.5 and later, whose text model is DeepSeek V3. Kimi K2 itself is published under DeepSeek's class."""

from collections.abc import Iterator
from dataclasses import dataclass

from ..family import Family
from ..mapping import decoder, mtp
from ..mapping.rules import Drop, Rename, Rule
from . import deepseek


@dataclass(frozen=True, kw_only=True)
class KimiK25Config(deepseek.V3Config):
    HARMLESS = ("ignore_index|projection_(hidden_size|layer_norm_eps)",)  # for training, and for the projector

    tie_word_embeddings: bool = True


def rules(c: KimiK25Config) -> Iterator[Rule]:
    yield Drop(r"^(model\.)?(vision_tower|mm_projector)\b", decoder.TEXT_ONLY, warns=True)
    yield Rename(r"\.model\.blocks\.", ".model.layers.")  # as transformers saves them
    yield from deepseek.rules(c)


FAMILIES = [
    Family(
        name="Kimi K2.5",
        architectures=("kimi_k25", "Kimi_K25ForConditionalGeneration", "KimiK25ForConditionalGeneration"),
        target="deepseek2",
        config=KimiK25Config,
        keys=deepseek.KEYS,
        metadata=deepseek.metadata,
        rules=rules,
        tensor_metadata=mtp.layer_counts,
    )
]
