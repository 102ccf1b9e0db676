"""Tiny multimodal models, with settings that bring out their projectors. The rows are in `projector_cases/`."""

import wave
from collections.abc import Callable
from typing import NamedTuple

import numpy as np
from tokenizers import Tokenizer

from . import needs, tiny_models
from .tokenizers import save_bpe, write_json

TOLERANCE = 2e-3
PROCESSOR = {"image_mean": [0.3, 0.45, 0.6], "image_std": [0.2, 0.35, 0.25]}


def normalized(image, processor):
    """What any of transformers' image processors makes of an image that needs no resizing."""
    values = image * (processor.get("rescale_factor", 1 / 255) if processor.get("do_rescale", True) else 1.0)
    if processor.get("do_normalize", True):
        values = (values - processor["image_mean"]) / processor["image_std"]
    return {"pixel_values": needs.module("torch").tensor(values.transpose(2, 0, 1)[None]).float()}


def save_image(image, path):
    path.write_bytes(f"P6 {image.shape[1]} {image.shape[0]} 255\n".encode() + image.tobytes())


def save_sound(samples, path):
    with wave.open(str(path), "wb") as file:
        file.setparams((1, 2, 16000, 0, "NONE", ""))
        file.writeframes((samples * 30000).astype("<i2").tobytes())


class Case(NamedTuple):
    model_type: str
    settings: dict
    processor: dict = PROCESSOR
    inputs: Callable = normalized
    """From an image and `processor` to the arguments of the model's `get_image_features`."""
    load_warning: str | None = None
    """A pattern for the warnings that llama.cpp gives of any faithful file of this model."""
    older: bool = True
    """Whether llama.cpp build 9222 runs it."""
    sensitivity: float = 1
    """How many times the usual error it gets from rounded weights, as with gated MLPs in a row."""
    warning: str | None = None
    """A pattern for the warnings that converting it gives."""
    tokens: tuple[str, ...] = ()
    """Those that llama.cpp or the projector look up by name. They are the last of the vocabulary."""

    def build(self):
        return tiny_models.build(self.model_type, **self.settings)

    def save(self, model, folder, **options):
        tiny_models.save(model, folder, **options)
        if self.tokens:
            save_bpe(folder, tiny_models.SIZES["vocab_size"] - len(self.tokens))
            tokenizer = Tokenizer.from_file(path := str(folder / "tokenizer.json"))
            tokenizer.add_special_tokens(list(self.tokens))
            tokenizer.save(path)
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
