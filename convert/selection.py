"""Gives each tensor of a GGUF model its type, as llama-quantize would."""

import re
from collections import Counter
from dataclasses import dataclass
from typing import NamedTuple

from ..formats.metadata import whole_number
from ..formats.model import Model
from ..formats.tensors import Tensor
from ..quant import mix_rules
from ..quant.mixes import Mix, fitting_type
from ..quant.roles import Role, file_order, is_quantizable, layer_of, role_of
from ..quant.types import TensorType

# The number of layers by which llama.cpp recognises a 70B model.
_LAYERS_OF_70B = {"llama": 80, "deci": 80, "olmo": 80, "qwen2": 80, "jais2": 68}


@dataclass(frozen=True)
class Recipe:
    """A mix, and the user's departures from it."""

    mix: Mix
    has_imatrix: bool = False
    pure: bool = False
    leave_output: bool = False
    output_type: TensorType | None = None
    embedding_type: TensorType | None = None
    patterns: tuple[tuple[re.Pattern[str], TensorType], ...] = ()


class Choice(NamedTuple):
    type: TensorType
    reason: str
    fell_back: bool = False


def fitted(type: TensorType, reason: str, tensor: Tensor) -> Choice:
    """A choice of `type`, or of its substitute if it cannot hold the tensor's rows."""
    if (substitute := fitting_type(type, tensor.columns)) is type:
        return Choice(type, reason)
    return Choice(substitute, f"{reason}; {type} cannot hold rows of {tensor.columns}", fell_back=True)


def choose_types(model: Model, recipe: Recipe) -> dict[str, Choice]:
    """The type of every tensor, in the order that the file will have."""
    chooser = _Chooser(model, recipe)
    return {name: chooser.choose(name, model.tensors[name]) for name in sorted(model.tensors, key=file_order)}


class _Chooser:
    """Counts the tensors of each role as it meets them, since some rules go by position."""

    def __init__(self, model: Model, recipe: Recipe) -> None:
        def number(key: str, default: int = 0) -> int:
            return whole_number(model.metadata, f"{model.architecture}.{key}", default)

        self.recipe = recipe
        self.layers = number("block_count")
        self.totals = Counter(map(role_of, model.tensors))
        self.seen = Counter[Role]()
        heads = number("attention.head_count")
        key_heads = number("attention.head_count_kv", heads)
        is_65b = model.architecture == "llama" and heads == key_heads
        self.traits = mix_rules.Traits(
            falcon=model.architecture == "falcon",
            is_70b=_LAYERS_OF_70B.get(model.architecture) == self.layers and not is_65b,
            experts=number("expert_count"),
            queries_per_key=heads // key_heads if key_heads else 0,
            has_imatrix=recipe.has_imatrix,
        )

    def choose(self, name: str, tensor: Tensor) -> Choice:
        if not (is_quantizable(name, tensor.shape) and tensor.size):
            return Choice(tensor.type, "never quantized")
        if self.recipe.leave_output and role_of(name) is Role.OUTPUT:
            return Choice(tensor.type, "--leave-output-tensor")
        return fitted(*self._wanted(name, tensor), tensor)

    def _wanted(self, name: str, tensor: Tensor) -> tuple[TensorType, str]:
        recipe, role = self.recipe, role_of(name)
        if role is Role.EMBEDDING and recipe.embedding_type:
            return recipe.embedding_type, "--token-embedding-type"
        if role is Role.OUTPUT and recipe.output_type:
            return recipe.output_type, "--output-tensor-type"
        if recipe.pure or not recipe.mix.base.is_quantized:
            return recipe.mix.base, "base type"
        for pattern, type in recipe.patterns:
            if pattern.search(name):
                return type, f"--tensor-type {pattern.pattern}"
        if role is Role.EMBEDDING and not self.totals[Role.OUTPUT]:
            role = Role.OUTPUT  # tied: it also gives the logits
            if recipe.output_type:
                return recipe.output_type, "--output-tensor-type"
        return mix_rules.choose(mix_rules.Site(self.traits, role, tensor.shape, recipe.mix, *self._place(name, role)))

    def _place(self, name: str, role: Role) -> tuple[int, int]:
        index = self.seen[role]
        self.seen[role] += 1
        if role is Role.VALUE:
            return index, self.totals[role]
        # A layer of experts has several tensors in a role, so its number is read from the name. llama-quantize
        # skips that step in its lowest mixes.
        layer = layer_of(name)
        if self.traits.experts > 1 and layer is not None and self.recipe.mix.name not in mix_rules.LOW_BIT:
            return layer, self.layers
        return index, self.layers
