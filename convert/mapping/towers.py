"""What the vision and audio towers of all projectors share."""

import re
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any, ClassVar

from ...formats import views
from ...formats.metadata import Metadata
from ...quant.errors import FormatError
from .config import Config, unsupported
from .decoder import linear
from .rules import Named, Pool, Rule
from .steps import Reshape, Step, Transpose

ACTIVATIONS: dict[str, Metadata] = {
    "gelu_pytorch_tanh": {"use_gelu": True},
    "gelu_new": {"use_gelu": True},
    "gelu": {"use_gelu": True},
    "silu": {"use_silu": True},
    "quick_gelu": {},
}
"""transformers' names, and the keys that select each in llama.cpp."""
GELU = tuple(name for name, keys in ACTIVATIONS.items() if "use_gelu" in keys)

_TEXT_EMBEDDINGS = re.compile(r"language_model\.(model\.)*embed_tokens\.weight")


@dataclass(frozen=True, kw_only=True)
class TowerConfig(Config):
    """A section of config.json, with the few settings of the whole model that a tower depends on."""

    HARMLESS: ClassVar[tuple[str, ...]] = ("tie_word_embeddings",)  # transformers 4 saved it in every section

    text_hidden_size: int
    """The width of the language model's embeddings, which the projection must give."""


@dataclass(frozen=True, kw_only=True)
class AxialConfig(TowerConfig):
    """For a tower whose RoPE turns half of each head by a patch's row, and half by its column."""

    rope_theta: float = 10000.0
    rope_parameters: dict[str, Any] | None = None

    @property
    def rope_base(self) -> object:
        stated = self.rope_parameters or {}
        if (kind := stated.get("rope_type", "axial")) not in ("axial", "default"):
            raise unsupported(f"rope_type is {kind!r:.60}", "for this architecture the runtime has only 'axial'")
        return stated.get("rope_theta", self.rope_theta)


@dataclass(frozen=True)
class TokenEmbedding(Rule):
    """The language model's embedding of one token, which the projector puts among its own."""

    target: str
    token: int
    width: int

    def forward(self, source: Pool) -> Named:
        name = next(filter(_TEXT_EMBEDDINGS.fullmatch, source.left), "language_model.embed_tokens.weight")
        table = source.take(name)
        if table.shape[1:] != (self.width,) or table.shape[0] <= self.token:
            cause = f"this weight has the shape {table.shape}, and so no embedding of token {self.token}"
            raise FormatError.of("wrong-shape", name, cause)
        yield self.target, views.reshape(views.narrow(table, 0, self.token, self.token + 1), (self.width,))

    def backward(self, target: Pool) -> Named:
        target.take(self.target)
        yield from ()


def channels_first(rows: int, patch: int, shape: tuple[int, ...]) -> list[Step]:
    """transformers flattens a patch pixel by pixel, and llama.cpp channel by channel. The result has `shape`."""
    return [Reshape((rows, patch * patch, 3)), Transpose(), Reshape(shape)]


def two_layers(targets: tuple[str, str], widths: tuple[int, int, int], *, bias: bool) -> Iterator[Rule]:
    """LLaVA's projection, which many models took over. `widths` are those of its input, its middle and its output."""
    for number, target in enumerate(targets, 1):
        yield linear(f"multi_modal_projector.linear_{number}", target, (widths[number], widths[number - 1]), bias=bias)
