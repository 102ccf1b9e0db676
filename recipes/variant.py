"""What a recipe gives: a model in which every tensor has its type."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import NamedTuple

from ..formats.model import Model
from ..formats.tensors import Tensor
from ..quant.codec import Search
from ..quant.types import TensorType


class Choice(NamedTuple):
    type: TensorType
    reason: str
    fell_back: bool = False


@dataclass(frozen=True)
class Variant:
    """One model to write: its final metadata, and the type of each tensor in file order."""

    model: Model
    choices: Mapping[str, Choice]
    importance: Mapping[str, Tensor] = field(default_factory=dict)
    search: Search | None = None
    """None is for a plain copy, whose bytes go unchecked."""


def copy_of(model: Model) -> Variant:
    """The model with every tensor as it is, in the order it has."""
    return Variant(model, {name: Choice(tensor.type, "copied") for name, tensor in model.tensors.items()})
