"""Qwen3-VL and later: a tower with learned positions. In Qwen3-VL, some blocks have mergers too (DeepStack)."""

import math
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from ...formats.metadata import Metadata
from ..mapping import qwen_vit, smart_resize
from ..mapping.config import invalid
from ..mapping.decoder import layer_norm, linear
from ..mapping.rules import Group, Rule
from ..projector import Encoder, Projector


@dataclass(frozen=True, kw_only=True)
class Qwen35VisionConfig(qwen_vit.VitConfig):
    depth: int = 27
    hidden_size: int = 1152
    hidden_act: str = "gelu_pytorch_tanh"
    intermediate_size: int = 4304
    patch_size: int = 16
    num_position_embeddings: int = 2304


@dataclass(frozen=True, kw_only=True)
class Qwen3VLVisionConfig(Qwen35VisionConfig, qwen_vit.DeepStack):
    pass


@dataclass(frozen=True, kw_only=True)
class Qwen3Processor(smart_resize.SmartResize):
    """transformers uses Qwen2-VL's class, but not its default mean and std."""

    image_mean: list[float] | float = 0.5
    image_std: list[float] | float = 0.5


def preprocessing(c: Qwen35VisionConfig, folders: Sequence[Path]) -> Metadata:
    keys, least, most = smart_resize.read(Qwen3Processor, c, folders)
    return keys | smart_resize.area_keys(least, most)


def rules(c: Qwen35VisionConfig) -> Iterator[Rule]:
    hidden, width, positions = c.hidden_size, c.intermediate_size, c.num_position_embeddings
    if not positions or math.isqrt(positions) ** 2 != positions:
        raise invalid(f"num_position_embeddings is {positions}", "it must be a square")
    yield from qwen_vit.patch_embedding(c, bias=True)
    yield linear("visual.pos_embed", "v.position_embd", (positions, hidden))
    yield from qwen_vit.blocks(
        c,
        layer_norm("norm1", "ln1", hidden),
        *qwen_vit.fused_attention(c),
        layer_norm("norm2", "ln2", hidden),
        linear("mlp.linear_fc1", "ffn_up", (width, hidden), bias=True),
        linear("mlp.linear_fc2", "ffn_down", (hidden, width), bias=True),
    )
    merger = qwen_vit.merger(c, ("linear_fc1", "mm.0"), ("linear_fc2", "mm.2"))
    yield Group("visual.merger.", "", (layer_norm("norm", "v.post_ln", hidden), *merger))


def deepstack_rules(c: Qwen3VLVisionConfig) -> Iterator[Rule]:
    taps = c.deepstack_visual_indexes
    if len({block for block in taps if block < c.depth}) < len(taps):
        raise invalid(f"deepstack_visual_indexes is {taps!r:.60}", f"it must name distinct blocks of the {c.depth}")
    norm = layer_norm("norm", "norm", qwen_vit.MERGED_PATCHES * c.hidden_size)
    merger = norm, *qwen_vit.merger(c, ("linear_fc1", "fc1"), ("linear_fc2", "fc2"))
    yield from rules(c)
    for number, block in enumerate(taps):
        yield Group(f"visual.deepstack_merger_list.{number}.", f"v.deepstack.{block}.", merger)


def encoder(config: type[Qwen35VisionConfig], rules: Callable[[Any], Iterator[Rule]]) -> Encoder[Any]:
    return Encoder(
        modality="vision",
        target="qwen3vl_merger",
        modules=("visual",),
        config=config,
        keys=qwen_vit.KEYS,
        metadata=qwen_vit.metadata,
        preprocessing=preprocessing,
        rules=rules,
    )


PROJECTORS = [
    Projector(
        architectures=(
            *("qwen3_5", "Qwen3_5ForConditionalGeneration", "Qwen3_5Model"),
            *("qwen3_5_moe", "Qwen3_5MoeForConditionalGeneration", "Qwen3_5MoeModel"),
            *("qwen4_exp", "Qwen4ExpForConditionalGeneration", "Qwen4ExpModel"),
            *("qwen4_moe", "Qwen4MoeForConditionalGeneration", "Qwen4MoeModel"),
        ),
        encoders=(encoder(Qwen35VisionConfig, rules),),
    ),
    Projector(
        architectures=(
            *("qwen3_vl", "Qwen3VLForConditionalGeneration", "Qwen3VLModel"),
            *("qwen3_vl_moe", "Qwen3VLMoeForConditionalGeneration", "Qwen3VLMoeModel"),
        ),
        encoders=(encoder(Qwen3VLVisionConfig, deepstack_rules),),
    ),
]
