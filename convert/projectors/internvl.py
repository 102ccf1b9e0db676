"""InternVL, as transformers has it: InternViT over tiles, with squares of patches side by side through two layers."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from ...formats.metadata import Metadata
from ...quant.errors import warn
from ..mapping import decoder, images, siglip, towers, wrappers
from ..mapping.config import unsupported
from ..mapping.rules import Drop, Group, Rule, Weight
from ..projector import Encoder, Projector

_SIZES_OF_6B = 3200, 45  # llama.cpp knows by these that a tower has RMS norms


@dataclass(frozen=True, kw_only=True)
class InternVisionConfig(towers.TowerConfig):
    FIXED = {
        "hidden_act": tuple(towers.ACTIVATIONS),
        "num_channels": 3,
        "use_absolute_position_embeddings": True,
        "projector_hidden_act": towers.GELU,
        "vision_feature_layer": -1,
        "vision_feature_select_strategy": "default",
        "downsample_ratio": (0.5, 0.25),
    }
    HARMLESS = ("layer_scale_init_value", "use_mask_token", "drop_path_rate")

    hidden_size: int = 1024
    intermediate_size: int = 4096
    num_hidden_layers: int = 24
    num_attention_heads: int = 16
    num_channels: int = 3
    image_size: list[int] | int = 448
    patch_size: list[int] | int = 14
    hidden_act: str = "gelu"
    norm_type: str = "layer_norm"
    layer_norm_eps: float = 1e-6
    attention_bias: bool = False
    use_qk_norm: bool = False
    use_absolute_position_embeddings: bool = True
    use_mean_pooling: bool = True
    downsample_ratio: float = 0.5
    projector_hidden_act: str = "gelu"
    vision_feature_layer: Any = -1
    vision_feature_select_strategy: str = "default"

    @property
    def side(self) -> int:
        return _side("image_size", self.image_size)

    @property
    def patch(self) -> int:
        return _side("patch_size", self.patch_size)

    @property
    def scale_factor(self) -> int:
        return round(1 / self.downsample_ratio)


def _side(name: str, size: list[int] | int) -> int:
    if isinstance(size, list) and len(set(size)) != 1:
        raise unsupported(f"{name} is {size!r:.60}", "llama.cpp has only squares")
    return size[0] if isinstance(size, list) else size


@dataclass(frozen=True, kw_only=True)
class InternProcessor(images.ClipProcessor):
    BUILT_IN = {"resample": images.BICUBIC}

    # The whole processor asks for tiles, whatever `crop_to_patches` says here.
    min_patches: int = 1
    max_patches: int = 12


def preprocessing(c: InternVisionConfig, folders: Sequence[Path]) -> Metadata:
    with images.reading(InternProcessor, folders, c.side) as (_, processor):
        if processor.max_patches > 1:
            cause = "llama.cpp pads a large image to a grid of tiles; transformers stretches it, and may pick another"
            warn("runtime-differs", "--mmproj", cause)
        return processor.normalization() | images.tile_counts(processor.min_patches, processor.max_patches)


def layer(c: InternVisionConfig) -> Iterator[Rule]:
    hidden, width = c.hidden_size, c.intermediate_size
    if (hidden, c.num_hidden_layers) == _SIZES_OF_6B:
        c.require(norm_type="rms_norm", use_mean_pooling=True)
    else:
        c.require(norm_type="layer_norm", use_qk_norm=False)
    norm = decoder.norm if c.norm_type == "rms_norm" else decoder.layer_norm
    for number, place in enumerate(("before", "after"), 1):
        yield norm(f"layernorm_{place}", f"ln{number}", hidden)
        yield Weight(f"lambda_{number}", f"ls{number}.weight", (hidden,))
    for part in "qkv":
        yield decoder.linear(f"attention.{part}_proj", f"attn_{part}", (hidden, hidden), bias=c.attention_bias)
    if c.use_qk_norm:
        yield from decoder.norms({"attention.q_norm": "attn_q_norm", "attention.k_norm": "attn_k_norm"}, hidden)
    yield decoder.linear("attention.projection_layer", "attn_out", (hidden, hidden), bias=True)
    yield decoder.linear("mlp.fc1", "ffn_up", (width, hidden), bias=True)
    yield decoder.linear("mlp.fc2", "ffn_down", (hidden, width), bias=True)


def rules(c: InternVisionConfig) -> Iterator[Rule]:
    c.require_multiple("hidden_size", c.num_attention_heads)
    c.require_multiple("side", c.patch * c.scale_factor)
    hidden, text, merged = c.hidden_size, c.text_hidden_size, c.hidden_size * c.scale_factor**2
    embeddings = (
        Weight("cls_token", "class_embd", (hidden,)),
        Weight("patch_embeddings.projection.weight", "patch_embd.weight", (hidden, 3, c.patch, c.patch)),
        Weight("patch_embeddings.projection.bias", "patch_embd.bias", (hidden,)),
        Weight("position_embeddings", "position_embd.weight", ((c.side // c.patch) ** 2 + 1, hidden)),
    )
    yield Drop(r"^vision_tower\.embeddings\.mask_token$", "is for training the tower")
    yield Group("vision_tower.embeddings.", "v.", embeddings)
    yield from (Group(f"vision_tower.encoder.layer.{n}.", f"v.blk.{n}.", layer(c)) for n in range(c.num_hidden_layers))
    if not c.use_mean_pooling:
        yield decoder.layer_norm("vision_tower.layernorm", "v.post_ln", hidden)
    yield decoder.layer_norm("multi_modal_projector.layer_norm", "mm.model.mlp.0", merged)
    yield from towers.two_layers(("mm.model.mlp.1", "mm.model.mlp.3"), (merged, text, text), bias=True)


VISION = Encoder(
    modality="vision",
    target="internvl",
    modules=("vision_tower", "multi_modal_projector"),
    config=InternVisionConfig,
    outer_settings=(
        "downsample_ratio",
        "projector_hidden_act",
        "vision_feature_layer",
        "vision_feature_select_strategy",
    ),
    keys=siglip.KEYS
    | {"vision.image_size": "side", "vision.patch_size": "patch", "vision.projector.scale_factor": "scale_factor"},
    metadata=lambda c: towers.ACTIVATIONS[c.hidden_act],
    preprocessing=preprocessing,
    rules=rules,
)
PROJECTORS = [Projector(architectures=wrappers.INTERNVL.architectures, encoders=(VISION,))]
