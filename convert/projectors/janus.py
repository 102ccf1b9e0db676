"""Janus-Pro, as transformers has it: SigLIP under other names, projected by two layers."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, Self

from ...formats.metadata import Metadata
from ...quant.errors import warn
from ..mapping import decoder, images, siglip, towers, wrappers
from ..mapping.rules import Rename, Rule
from ..projector import Encoder, Projector


@dataclass(frozen=True, kw_only=True)
class JanusVisionConfig(siglip.SiglipConfig):
    FIXED = {"hidden_act": tuple(towers.ACTIVATIONS), "num_channels": 3}
    FIXED |= {"attention_bias": True, "use_qk_norm": False, "depth": 2}
    HARMLESS = ("projection_dim",)

    hidden_size: int = 1024
    num_hidden_layers: int = 24
    num_attention_heads: int = 16
    image_size: int = 384
    hidden_act: str = "gelu"
    mlp_ratio: float = 4.0
    attention_bias: bool = True
    use_qk_norm: bool = False
    depth: int = 2
    """That of the projection."""

    @classmethod
    def read(cls, raw: Mapping[str, Any]) -> Self:
        config = super().read(raw)
        return replace(config, intermediate_size=int(config.hidden_size * config.mlp_ratio))


@dataclass(frozen=True, kw_only=True)
class JanusProcessor(images.ClipProcessor):
    BUILT_IN = {"resample": images.BICUBIC, "do_pad": True}


def preprocessing(c: JanusVisionConfig, folders: Sequence[Path]) -> Metadata:
    cause = "llama.cpp leaves out the tokens that begin and end an image"
    warn("runtime-differs", "--mmproj", cause, "in a prompt, put <begin_of_image> and <end_of_image> around its marker")
    return images.fixed_size(JanusProcessor, folders, c.image_size)


def rules(c: JanusVisionConfig) -> Iterator[Rule]:
    text = c.text_hidden_size
    yield Rename(r"\.self_attn\.projection_layer\.", ".self_attn.out_proj.")
    yield from siglip.rules(c, "vision_model")
    yield decoder.linear("aligner.fc1", "mm.0", (text, c.hidden_size), bias=True)
    yield decoder.linear("aligner.hidden_layers.0", "mm.1", (text, text), bias=True)


VISION = Encoder(
    modality="vision",
    target="janus_pro",
    modules=("vision_model", "aligner"),
    config=JanusVisionConfig,
    keys=siglip.KEYS,
    metadata=siglip.metadata,
    preprocessing=preprocessing,
    rules=rules,
)
PROJECTORS = [Projector(architectures=wrappers.JANUS.architectures, encoders=(VISION,))]
