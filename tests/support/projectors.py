"""Tiny multimodal models, with settings that bring out their projectors' features. A new one adds a row to `CASES`."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from . import needs, tiny_models
from .families import GEMMA3
from .tokenizers import write_json

TOLERANCE = 2e-3
PROCESSOR = {"image_mean": [0.3, 0.45, 0.6], "image_std": [0.2, 0.35, 0.25]}


def normalized(image, processor):
    """What any of transformers' image processors makes of an image that needs no resizing."""
    values = image * (processor.get("rescale_factor", 1 / 255) if processor.get("do_rescale", True) else 1.0)
    if processor.get("do_normalize", True):
        values = (values - processor["image_mean"]) / processor["image_std"]
    return {"pixel_values": needs.module("torch").tensor(values.transpose(2, 0, 1)[None]).float()}


class Case(NamedTuple):
    model_type: str
    settings: dict
    processor: dict = PROCESSOR
    inputs: Callable = normalized
    """From an image and `processor` to the arguments of the model's `get_image_features`."""
    load_warning: str | None = None
    """Part of the one warning that llama.cpp gives of any faithful file of this model."""

    def build(self):
        return tiny_models.build(self.model_type, **self.settings)

    def save(self, model, folder, **options):
        tiny_models.save(model, folder, **options)
        write_json(folder / "preprocessor_config.json", self.processor)
        return folder

    @property
    def image(self):
        """Of the tower's own size. Each patch has a colour, so that pooling cannot average the image away."""
        side, patch = (self.settings["vision_config"][name] for name in ("image_size", "patch_size"))
        rng, patches = np.random.default_rng(0), -(-side // patch)
        colours = rng.integers(0, 128, (patches, patches, 3)).repeat(patch, 0).repeat(patch, 1)[:side, :side]
        return (colours + rng.integers(0, 128, colours.shape)).astype(np.uint8)

    def expected(self, model):
        """transformers' embeddings of `image`, a row for each token."""
        with needs.module("torch").no_grad():
            features = model.get_image_features(**self.inputs(self.image, self.processor)).pooler_output
        return np.concatenate([part.numpy() for part in features])


def gemma3(tokens, processor=PROCESSOR, load_warning=None, **vision):
    settings = {"text_config": GEMMA3, "vision_config": SIGLIP | vision, "mm_tokens_per_image": tokens}
    return Case("gemma3", settings, processor, load_warning=load_warning)


SIGLIP = {"hidden_size": 64, "intermediate_size": 96, "num_hidden_layers": 2, "num_attention_heads": 2}
SIGLIP |= {"image_size": 48, "patch_size": 4, "layer_norm_eps": 0.01}

CASES = {
    # As published: pooling by 4, no head, and an MLP whose width is no multiple of a block.
    "gemma 3": gemma3(9, vision_use_head=False, intermediate_size=80),
    "gemma 3, square MLP": gemma3(36, load_warning="up/down are swapped", intermediate_size=64, hidden_act="silu"),
    "gemma 3, own rescaling": gemma3(16, {"do_normalize": False, "rescale_factor": 0.01}, hidden_act="quick_gelu"),
}
