"""LLaVA: two layers over a hidden state of CLIP, SigLIP or, as in Pixtral 12B, Pixtral's tower."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np

from ...formats.metadata import Metadata
from ...quant.errors import warn
from ..mapping import decoder, images, pixtral, siglip, towers, wrappers
from ..mapping.config import unsupported
from ..mapping.rules import Rule, Weight
from ..mapping.steps import RollRows
from ..projector import Encoder, Projector

MODULES = "vision_tower", "multi_modal_projector"
OUTER_SETTINGS = (*pixtral.OUTER_SETTINGS, "vision_feature_select_strategy")


@dataclass(frozen=True, kw_only=True)
class SiglipTower(siglip.SiglipConfig):
    FIXED = siglip.SiglipConfig.FIXED | {
        "projector_hidden_act": towers.GELU,
        "multimodal_projector_bias": True,
        "vision_feature_select_strategy": "full",
    }
    HARMLESS = ("vocab_size", "projection_dim")  # of the model that the tower was trained in

    projector_hidden_act: str = "gelu"
    multimodal_projector_bias: bool = True
    vision_feature_layer: Any = -2
    vision_feature_select_strategy: str = "default"

    @property
    def feature_layers(self) -> list[int]:
        """The hidden states that are projected side by side, each as the number of layers before it."""
        stated, count = self.vision_feature_layer, self.num_hidden_layers
        listed = stated if isinstance(stated, list) else [stated]
        layers = [n % (count + 1) for n in listed if type(n) is int and -count - 1 <= n <= count]
        if not any(layers) or len(layers) != len(listed) or layers != sorted(set(layers)):
            raise unsupported(f"vision_feature_layer is {stated!r:.60}", "it must name layers of the tower, in order")
        return layers

    @property
    def depth(self) -> int:
        return self.feature_layers[-1]


@dataclass(frozen=True, kw_only=True)
class ClipTower(SiglipTower):
    FIXED = SiglipTower.FIXED | {"model_type": "clip_vision_model", "vision_feature_select_strategy": "default"}

    model_type: str = "clip_vision_model"
    patch_size: int = 32
    hidden_act: str = "quick_gelu"
    layer_norm_eps: float = 1e-5


@dataclass(frozen=True, kw_only=True)
class PixtralTower(pixtral.PixtralConfig):
    FIXED = pixtral.PixtralConfig.FIXED | {"vision_feature_select_strategy": "full"}

    multimodal_projector_bias: bool = True
    vision_feature_layer: Any = -2
    vision_feature_select_strategy: str = "default"


@dataclass(frozen=True, kw_only=True)
class ClipProcessor(images.ClipProcessor):
    BUILT_IN = {"resample": images.BICUBIC}


@dataclass(frozen=True, kw_only=True)
class SiglipProcessor(images.ImageProcessor):
    BUILT_IN = ClipProcessor.BUILT_IN


def metadata(c: SiglipTower) -> Metadata:
    return siglip.metadata(c) | {"vision.feature_layer": np.array(c.feature_layers, np.int32)}


def preprocessing(c: SiglipTower, folders: Sequence[Path]) -> Metadata:
    is_clip = isinstance(c, ClipTower)
    if not (found := images.find_settings(folders)) or not found[1].get("do_pad"):
        cause = f"llama.cpp pads an image to a square, where transformers {'crops' if is_clip else 'stretches'} it"
        warn("runtime-differs", "--mmproj", cause, "for the same result, give it square images")
    return images.fixed_size(ClipProcessor if is_clip else SiglipProcessor, folders, c.image_size)


def clip_stem(c: SiglipTower) -> Iterator[Rule]:
    """llama.cpp puts the class token after the patches, so its position embedding moves there too."""
    hidden, positions = c.hidden_size, c.patches_per_side**2 + 1
    yield Weight("embeddings.class_embedding", "class_embd", (hidden,))
    yield Weight("embeddings.patch_embedding.weight", "patch_embd.weight", (hidden, 3, c.patch_size, c.patch_size))
    yield decoder.linear("embeddings.position_embedding", "position_embd", (positions, hidden), steps=[RollRows(1)])
    yield decoder.layer_norm("pre_layrnorm", "pre_ln", hidden)


def rules(c: SiglipTower) -> Iterator[Rule]:
    stem = clip_stem(c) if isinstance(c, ClipTower) else None
    if stem:
        cause = "llama.cpp leaves out the embedding of an image's first patch, and ends with that of CLIP's class token"
        warn("runtime-differs", "--mmproj", cause)
    widths = c.hidden_size * len(c.feature_layers), c.text_hidden_size, c.text_hidden_size
    yield from siglip.rules(c, "vision_tower", swaps_square_mlp=True, stem=stem, depth=c.depth)
    yield from towers.two_layers(("mm.0", "mm.2"), widths, bias=True)


WITH_SIGLIP = Encoder(
    modality="vision",
    target="mlp",
    modules=MODULES,
    applies=lambda section: section.get("model_type") == "siglip_vision_model",
    config=SiglipTower,
    outer_settings=OUTER_SETTINGS,
    keys=siglip.KEYS | {"vision.block_count": "depth"},
    metadata=metadata,
    preprocessing=preprocessing,
    rules=rules,
)
WITH_CLIP = replace(
    WITH_SIGLIP,
    applies=lambda section: section.get("model_type") not in ("siglip_vision_model", "pixtral"),
    config=ClipTower,
)
WITH_PIXTRAL = Encoder(
    modality="vision",
    target="pixtral",
    modules=MODULES,
    applies=lambda section: section.get("model_type") == "pixtral",
    config=PixtralTower,
    outer_settings=OUTER_SETTINGS,
    token_ids=pixtral.token_ids,
    keys=siglip.KEYS,
    metadata=lambda c: towers.ACTIVATIONS[c.hidden_act],
    preprocessing=pixtral.preprocessing,
    rules=pixtral.rules,
)
PROJECTORS = [Projector(architectures=wrappers.LLAVA.architectures, encoders=(WITH_CLIP, WITH_SIGLIP, WITH_PIXTRAL))]
