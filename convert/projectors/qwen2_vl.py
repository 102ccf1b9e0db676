"""Qwen2-VL's tower, and what Qwen2.5-VL's shares with it."""

from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Self

from ...formats.metadata import Metadata
from ..mapping import decoder, qwen_vit, smart_resize
from ..mapping.config import unsupported
from ..mapping.rules import Group, Rule
from ..projector import Encoder, Projector


@dataclass(frozen=True, kw_only=True)
class Qwen2VLVisionConfig(qwen_vit.VitConfig):
    HARMLESS = ("embed_dim",)

    hidden_size: int = 1280
    hidden_act: str = "quick_gelu"
    mlp_ratio: int = 4

    @classmethod
    def read(cls, raw: Mapping[str, Any]) -> Self:
        """This config's `hidden_size` is the text model's, and the tower's own is `embed_dim`."""
        return super().read({**raw, "hidden_size": raw.get("embed_dim")})

    @property
    def intermediate_size(self) -> int:
        return self.mlp_ratio * self.hidden_size


def preprocessing(c: Qwen2VLVisionConfig, folders: Sequence[Path]) -> Metadata:
    keys, least, most = smart_resize.read(smart_resize.SmartResize, c, folders)
    return keys | smart_resize.area_keys(least, most)


def tower(
    c: qwen_vit.VitConfig,
    norm: Callable[[str, str, int], Rule],
    width: int,
    attention: Iterable[Rule],
    mlp: Iterable[Rule],
) -> Iterator[Rule]:
    if width == (hidden := c.hidden_size):
        raise unsupported("the MLP is as wide as the tower", "llama.cpp would swap its matrices")
    yield from qwen_vit.patch_embedding(c, bias=False)
    yield from qwen_vit.blocks(
        c,
        norm("norm1", "ln1", hidden),
        *attention,
        norm("norm2", "ln2", hidden),
        *mlp,
    )
    merger = qwen_vit.merger(c, ("mlp.0", "mm.0"), ("mlp.2", "mm.2"))
    yield Group("visual.merger.", "", (norm("ln_q", "v.post_ln", hidden), *merger))


def rules(c: Qwen2VLVisionConfig) -> Iterator[Rule]:
    up = decoder.linear("mlp.fc1", "ffn_up", (c.intermediate_size, c.hidden_size), bias=True)
    down = decoder.linear("mlp.fc2", "ffn_down", (c.hidden_size, c.intermediate_size), bias=True)
    return tower(c, decoder.layer_norm, c.intermediate_size, qwen_vit.split_attention(c), (up, down))


PROJECTORS = [
    Projector(
        architectures=("qwen2_vl", "Qwen2VLForConditionalGeneration", "Qwen2VLModel"),
        encoders=(
            Encoder(
                modality="vision",
                target="qwen2vl_merger",
                modules=("visual",),
                config=Qwen2VLVisionConfig,
                keys=qwen_vit.KEYS,
                metadata=qwen_vit.metadata,
                preprocessing=preprocessing,
                rules=rules,
            ),
        ),
    )
]
