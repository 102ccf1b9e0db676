"""The text model of Hunyuan-VL and HunyuanOCR: Hunyuan with M-RoPE, on up to four axes."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from typing import Any

from ...formats.metadata import Metadata
from ..family import Family
from ..mapping import decoder, mrope
from ..mapping.config import checked
from ..mapping.header import Header, Settings
from ..mapping.rules import Drop, Rule
from . import hunyuan


@dataclass(frozen=True, kw_only=True)
class HunyuanVLConfig(hunyuan.HunyuanConfig):
    tie_word_embeddings: bool = True

    @property
    def stated_rope(self) -> Mapping[str, Any]:
        """llama.cpp gives text no position on a fourth axis, so that section, the slowest, joins the third.

        Text is then exact, and across an image those pairs hardly turn.
        """
        stated = super().stated_rope
        sections = stated.get("mrope_section") or stated.get("xdrope_section") or []
        sections = checked("mrope_section", sections, list[int])
        return {**stated, "mrope_section": [*sections[:2], sum(sections[2:])] if sections else None}

    def unknown_keys(self, raw: Mapping[str, Any]) -> dict[str, Any]:
        return {key: value for key, value in super().unknown_keys(raw).items() if not key.endswith(".xdrope_section")}


def metadata(c: HunyuanVLConfig) -> Metadata:
    return decoder.rope_metadata(c) | (mrope.in_blocks(c, []) if c.rope.mrope_section else {})


def rules(c: HunyuanVLConfig) -> Iterator[Rule]:
    yield Drop(r"^(model\.)?(vit|vision_tower)\b", decoder.TEXT_ONLY, warns=True)
    yield from hunyuan.rules(c)


def restore(file: Header) -> Settings:
    settings, size = decoder.restore(file), file.count("attention.key_length")
    if (alpha := file.real("rope.scaling.alpha", 0.0)) > 0:
        settings["rope_theta"] *= hunyuan.stretch(alpha, size)
    return mrope.restored(file, settings) if mrope.is_used(file) else settings


FAMILIES = [
    Family(
        name="Hunyuan-VL",
        architectures=("hunyuan_vl_text", "HunYuanVLForConditionalGeneration", "HunYuanVLModel", "hunyuan_vl"),
        target="hunyuan_vl",
        config=HunyuanVLConfig,
        keys=decoder.KEYS,
        metadata=metadata,
        rules=rules,
        restore=restore,
        unexported=mrope.WITH_TOWER_ONLY,
    )
]
