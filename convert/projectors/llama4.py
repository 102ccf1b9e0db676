"""Llama 4: a tower with learned positions and 2D RoPE, and squares of patches side by side through three matrices."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path

from ...formats.metadata import Metadata
from ...quant.errors import warn
from ..mapping import images, siglip, towers
from ..mapping.decoder import layer_norm, linear
from ..mapping.rules import Group, Rule, Weight
from ..projector import Encoder, Projector


@dataclass(frozen=True, kw_only=True)
class Llama4VisionConfig(towers.AxialConfig):
    FIXED = {"num_channels": 3, "rope_base": 10000, "pixel_shuffle_ratio": (0.5, 0.25)}
    ASSUMED = {"hidden_act": "gelu", "norm_eps": 1e-5}

    hidden_size: int = 768
    intermediate_size: int = 5632
    num_hidden_layers: int = 34
    num_attention_heads: int = 16
    num_channels: int = 3
    image_size: int = 448
    patch_size: int = 14
    pixel_shuffle_ratio: float = 0.5
    projector_output_dim: int = 4096

    @property
    def layer_norm_eps(self) -> float:
        return 1e-5

    @property
    def scale_factor(self) -> int:
        return round(1 / self.pixel_shuffle_ratio)


def preprocessing(c: Llama4VisionConfig, folders: Sequence[Path]) -> Metadata:
    cause = "llama.cpp cuts an image into at most 3 by 3 tiles, and leaves out the tokens that stand between them"
    warn("runtime-differs", "--mmproj", cause)
    return images.fixed_size(images.ImageProcessor, folders, c.image_size)


def layer(c: Llama4VisionConfig) -> Iterator[Rule]:
    hidden, width = c.hidden_size, c.intermediate_size
    yield layer_norm("input_layernorm", "ln1", hidden)
    for source, target in zip("qkvo", ("q", "k", "v", "out"), strict=True):
        yield linear(f"self_attn.{source}_proj", f"attn_{target}", (hidden, hidden), bias=True)
    yield layer_norm("post_attention_layernorm", "ln2", hidden)
    yield linear("mlp.fc1", "ffn_up", (width, hidden), bias=True)
    yield linear("mlp.fc2", "ffn_down", (hidden, width), bias=True)


def rules(c: Llama4VisionConfig) -> Iterator[Rule]:
    warn("runtime-differs", "--mmproj", "llama.cpp gives a tile's tokens column by column, and transformers row by row")
    c.require_multiple("hidden_size", 4 * c.num_attention_heads)  # pairs for rows, and as many for columns
    c.require_multiple("image_size", c.patch_size * c.scale_factor)
    hidden, width, block = c.hidden_size, c.projector_output_dim, tuple(layer(c))
    tower = (
        linear("patch_embedding.linear", "patch_embd", (hidden, 3 * c.patch_size**2)),
        Weight("class_embedding", "class_embd", (hidden,)),
        Weight("positional_embedding_vlm", "position_embd.weight", ((c.image_size // c.patch_size) ** 2 + 1, hidden)),
        layer_norm("layernorm_pre", "pre_ln", hidden),
        *(Group(f"model.layers.{n}.", f"blk.{n}.", block) for n in range(c.num_hidden_layers)),
        layer_norm("layernorm_post", "post_ln", hidden),
    )
    yield Group("vision_model.", "v.", tower)
    yield linear("vision_model.vision_adapter.mlp.fc1", "mm.model.mlp.1", (width, hidden * c.scale_factor**2))
    yield linear("vision_model.vision_adapter.mlp.fc2", "mm.model.mlp.2", (width, width))
    yield linear("multi_modal_projector.linear_1", "mm.model.fc", (c.text_hidden_size, width))


VISION = Encoder(
    modality="vision",
    target="llama4",
    modules=("vision_model", "multi_modal_projector"),
    config=Llama4VisionConfig,
    keys=siglip.KEYS | {"vision.projector.scale_factor": "scale_factor"},
    metadata=lambda _: towers.ACTIVATIONS["gelu"],
    preprocessing=preprocessing,
    rules=rules,
)
PROJECTORS = [Projector(architectures=("llama4", "Llama4ForConditionalGeneration"), encoders=(VISION,))]
