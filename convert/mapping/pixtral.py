"""Pixtral's vision tower, which takes images of any shape, and ends each row of tokens with `[IMG_BREAK]`."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from ...formats.metadata import Metadata
from ...quant.errors import FormatError, warn
from ..vocabulary.pipeline import read_pipeline
from ..vocabulary.tekken import read_tekken
from . import decoder, images, towers
from .rules import Group, Rule, Weight
from .steps import Interleave

_BREAK, _USUAL_BREAK_ID = "[IMG_BREAK]", 12


@dataclass(frozen=True, kw_only=True)
class PixtralConfig(towers.AxialConfig):
    FIXED = {
        "model_type": "pixtral",
        "hidden_act": tuple(towers.ACTIVATIONS),
        "num_channels": 3,
        "rope_base": 10000.0,
        "projector_hidden_act": towers.GELU,
        "vision_feature_layer": (-1, [-1]),
    }
    HARMLESS = ("head_dim", "vocab_size", "is_composition")

    model_type: str = "pixtral"
    hidden_size: int = 1024
    intermediate_size: int = 4096
    num_hidden_layers: int = 24
    num_attention_heads: int = 16
    num_channels: int = 3
    image_size: int = 1024
    patch_size: int = 16
    hidden_act: str = "gelu"
    projector_hidden_act: str = "gelu"
    vision_feature_layer: Any = -1
    multimodal_projector_bias: bool = False
    break_token_id: int

    @property
    def layer_norm_eps(self) -> float:
        return 1e-5


@dataclass(frozen=True, kw_only=True)
class PixtralProcessor(images.ClipProcessor):
    BUILT_IN = {"resample": images.BICUBIC, "do_resize": True}

    size: dict[str, Any] | int = 1024


OUTER_SETTINGS = "projector_hidden_act", "vision_feature_layer", "multimodal_projector_bias"


def token_ids(folders: Sequence[Path]) -> dict[str, int]:
    readers = {"tokenizer.json": read_pipeline, "tekken.json": read_tekken}
    for path in (folder / name for folder in folders for name in readers):
        if path.is_file():
            ids = {token.text: index for index, token in readers[path.name](path).added.items()}
            if _BREAK not in ids:
                raise FormatError.of("bad-tokenizer", path, f"it has no {_BREAK}, whose embedding the projector needs")
            return {"break_token_id": ids[_BREAK]}
    cause = f"no tokenizer was saved with the model, so {_BREAK} is assumed to be token {_USUAL_BREAK_ID}"
    remedy = "if it is not, put that file beside config.json, or name the model that has it with --base"
    warn("not-found", "tokenizer.json", cause, remedy)
    return {"break_token_id": _USUAL_BREAK_ID}


def preprocessing(_: PixtralConfig, folders: Sequence[Path]) -> Metadata:
    with images.reading(PixtralProcessor, folders) as (_path, processor):
        return processor.normalization() | {"vision.preproc_image_size": images.longest_edge(processor.size)}


def layer(c: PixtralConfig) -> Iterator[Rule]:
    hidden, paired = c.hidden_size, [Interleave(c.hidden_size // c.num_attention_heads)]
    yield from decoder.norms({"attention_norm": "ln1", "ffn_norm": "ln2"}, hidden)
    for source, target, steps in (("q", "q", paired), ("k", "k", paired), ("v", "v", []), ("o", "out", [])):
        yield decoder.linear(f"attention.{source}_proj", f"attn_{target}", (hidden, hidden), steps=steps)
    yield from decoder.mlp("feed_forward", hidden, c.intermediate_size)


def rules(c: PixtralConfig) -> Iterator[Rule]:
    """The tower and the two layers of the projection."""
    c.require_multiple("hidden_size", 4 * c.num_attention_heads)
    hidden, text, block = c.hidden_size, c.text_hidden_size, tuple(layer(c))
    yield Weight("vision_tower.patch_conv.weight", "v.patch_embd.weight", (hidden, 3, c.patch_size, c.patch_size))
    yield decoder.norm("vision_tower.ln_pre", "v.pre_ln", hidden)
    for number in range(c.num_hidden_layers):
        yield Group(f"vision_tower.transformer.layers.{number}.", f"v.blk.{number}.", block)
    yield from towers.two_layers(("mm.1", "mm.2"), (hidden, text, text), bias=c.multimodal_projector_bias)
    yield towers.TokenEmbedding("v.token_embd.img_break", c.break_token_id, text)
