"""The text models of GLM-4.1V to 4.6V and GLM-OCR: GLM-4 with M-RoPE."""

from collections.abc import Iterator
from dataclasses import dataclass

from ...formats.metadata import Metadata
from ..family import Family
from ..mapping import decoder, mrope, mtp
from ..mapping.header import Header, Settings
from ..mapping.rules import Rule
from . import glm4

SECTIONS = [8, 12, 12]


@dataclass(frozen=True, kw_only=True)
class Glm4vConfig(glm4.Glm4Config):
    head_dim: int | None = None
    max_position_embeddings: int = 32768
    rms_norm_eps: float = 1e-5
    partial_rotary_factor: float = 1.0


@dataclass(frozen=True, kw_only=True)
class GlmOcrConfig(Glm4vConfig):
    vocab_size: int = 59392
    hidden_size: int = 1024
    intermediate_size: int = 4096
    num_hidden_layers: int = 16
    num_attention_heads: int = 16
    num_key_value_heads: int | None = 8
    max_position_embeddings: int = 131072
    attention_bias: bool = False


def metadata(c: Glm4vConfig) -> Metadata:
    return decoder.rope_metadata(c) | mrope.in_blocks(c, SECTIONS)


def rules(c: Glm4vConfig) -> Iterator[Rule]:
    halves = mrope.PairsToHalves(c.head_size, c.rope.dimensions(c.head_size))
    yield from glm4.rules(c, [halves])
    yield mtp.drop_last_layer(c, "llama.cpp runs no MTP layer of this architecture")


def restore(file: Header) -> Settings:
    return mrope.restored(file, glm4.restore(file))


FAMILIES = [
    Family(
        name="GLM-4V",
        architectures=(
            *("glm4v_text", "Glm4vForConditionalGeneration", "Glm4vModel", "glm4v"),
            *("Glm46VForConditionalGeneration", "Glm46VModel", "glm46v"),
        ),
        target="glm4",
        config=Glm4vConfig,
        keys=decoder.KEYS,
        metadata=metadata,
        rules=rules,
        restore=restore,
        unexported=mrope.WITH_TOWER_ONLY,
        recognises=lambda file: mrope.is_used(file) and "blk.0.attn_q.bias" in file.tensors,
    ),
    Family(
        name="GLM-OCR",
        architectures=("glm_ocr_text", "GlmOcrForConditionalGeneration", "GlmOcrModel", "glm_ocr"),
        target="glm4",
        config=GlmOcrConfig,
        keys=decoder.KEYS,
        metadata=metadata,
        rules=rules,
        restore=restore,
        unexported=mrope.WITH_TOWER_ONLY,
        recognises=mrope.is_used,
    ),
]
