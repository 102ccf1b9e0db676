"""What the vision and audio towers of all projectors share."""

from dataclasses import dataclass
from typing import ClassVar

from ...formats.metadata import Metadata
from .config import Config

ACTIVATIONS: dict[str, Metadata] = {
    "gelu_pytorch_tanh": {"use_gelu": True},
    "gelu_new": {"use_gelu": True},
    "gelu": {"use_gelu": True},
    "silu": {"use_silu": True},
    "quick_gelu": {},
}
"""transformers' names, and the keys that select each in llama.cpp."""


@dataclass(frozen=True, kw_only=True)
class TowerConfig(Config):
    """A section of config.json, with the few settings of the whole model that a tower depends on."""

    HARMLESS: ClassVar[tuple[str, ...]] = ("tie_word_embeddings",)  # transformers 4 saved it in every section

    text_hidden_size: int
    """The width of the language model's embeddings, which the projection must give."""
