"""Gives each tensor of a GGUF model its type, as llama-quantize would wherever its result runs."""

import re
from collections import Counter
from dataclasses import dataclass
from typing import NamedTuple

from ..formats.metadata import whole_number
from ..formats.model import Model
from ..formats.tensors import FLOATS, Tensor
from ..quant import diffusion, mix_rules, projectors
from ..quant.mixes import Mix, fitting_type
from ..quant.roles import Role, file_order, is_quantizable, layer_of, role_of
from ..quant.types import TensorType

# The number of layers by which llama.cpp recognises a 70B model.
_LAYERS_OF_70B = {"llama": 80, "deci": 80, "olmo": 80, "qwen2": 80, "jais2": 68}
_GGML_DIMENSIONS = 4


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

    def pattern_for(self, name: str) -> tuple[TensorType, str] | None:
        """What the first pattern that is found in a name asks for."""
        return next(((type, pattern_reason(pattern)) for pattern, type in self.patterns if pattern.search(name)), None)


def pattern_reason(pattern: re.Pattern[str]) -> str:
    return f"--tensor-type {pattern.pattern}"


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
        self.is_diffusion = diffusion.is_diffusion(model.architecture, model.tensors)
        is_projector = model.architecture == projectors.ARCHITECTURE
        self.projector_kinds = projectors.kinds_of(model.metadata) if is_projector else None
        heads = number("attention.head_count")
        key_heads = number("attention.head_count_kv", heads)
        is_65b = model.architecture == "llama" and heads == key_heads
        self.traits = mix_rules.Traits(
            architecture=model.architecture,
            is_70b=_LAYERS_OF_70B.get(model.architecture) == self.layers and not is_65b,
            experts=number("expert_count"),
            queries_per_key=heads // key_heads if key_heads else 0,
            has_imatrix=recipe.has_imatrix,
        )

    def choose(self, name: str, tensor: Tensor) -> Choice:
        kinds = self.projector_kinds
        if kinds is not None and projectors.unusable(name, tensor.shape, tensor.type, kinds):
            return Choice(TensorType.F32, f"llama.cpp cannot use it as {tensor.type}")
        if reason := self._reason_to_keep(name, tensor):
            return Choice(tensor.type, reason)
        return fitted(*self._wanted(name, tensor), tensor)

    def _reason_to_keep(self, name: str, tensor: Tensor) -> str | None:
        holds_weights = tensor.type in (*FLOATS, TensorType.F8_E4M3) or tensor.type.is_quantized
        has_rows = tensor.size and len(tensor.shape) <= _GGML_DIMENSIONS
        if not (holds_weights and has_rows and is_quantizable(name, tensor.shape, self.traits.architecture)):
            return "never quantized"
        if self.projector_kinds is not None and projectors.needs_floats(name, tensor.shape, self.projector_kinds):
            return "llama.cpp uses it only as floats"
        if self.is_diffusion and diffusion.keeps_type(name, tensor.shape):
            return "never quantized in a diffusion model"
        if self.recipe.leave_output and role_of(name) is Role.OUTPUT:
            return "--leave-output-tensor"
        return None

    def _wanted(self, name: str, tensor: Tensor) -> tuple[TensorType, str]:
        recipe, role = self.recipe, role_of(name)
        asked = recipe.pattern_for(name)
        # A pattern may set the large table of per-layer embeddings apart from the ordinary one.
        if role is Role.EMBEDDING and recipe.embedding_type and not (asked and name.startswith("per_layer_")):
            return recipe.embedding_type, "--token-embedding-type"
        if role is Role.OUTPUT and recipe.output_type:
            return recipe.output_type, "--output-tensor-type"
        if asked and recipe.mix.base.is_quantized:
            return asked
        if recipe.pure or not recipe.mix.base.is_quantized:
            return recipe.mix.base, "base type"
        if self.is_diffusion:
            earlier_values = self.seen[Role.VALUE]
            self.seen[Role.VALUE] += diffusion.is_value(name)
            return diffusion.choose(name, recipe.mix, earlier_values)
        if role is Role.EMBEDDING and not self.totals[Role.OUTPUT]:
            role = Role.OUTPUT  # tied: it also gives the logits
            if recipe.output_type:
                return recipe.output_type, "--output-tensor-type"
        place = self._place(name, role)
        return mix_rules.choose(mix_rules.Site(self.traits, name, role, tensor.shape, recipe.mix, *place))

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
