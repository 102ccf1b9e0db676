"""Gives each tensor of a GGUF model its type, as llama-quantize would wherever its result runs."""

from collections import Counter

from ..architectures import projectors
from ..architectures.records import architecture_of
from ..architectures.roles import Role, file_order, is_quantizable, layer_of, role_of
from ..formats.metadata import whole_number
from ..formats.model import Model
from ..formats.tensors import FLOATS, Tensor
from ..quant.types import TensorType
from . import diffusion, mix_rules
from .mixes import Mix, fitting_type
from .recipe import Overrides
from .variant import Choice

_GGML_DIMENSIONS = 4


def fitted(type: TensorType, reason: str, tensor: Tensor) -> Choice:
    """A choice of `type`, or of its substitute if it cannot hold the tensor's rows."""
    if (substitute := fitting_type(type, tensor.columns)) is type:
        return Choice(type, reason)
    return Choice(substitute, f"{reason}; {type} cannot hold rows of {tensor.columns}", fell_back=True)


def choose_types(model: Model, mix: Mix, overrides: Overrides, has_imatrix: bool) -> dict[str, Choice]:
    """The type of every tensor, in the order that the file will have."""
    chooser = _Chooser(model, overrides, has_imatrix)
    return {name: chooser.choose(name, mix) for name in sorted(model.tensors, key=file_order)}


def settled_types(model: Model, overrides: Overrides) -> dict[str, Choice]:
    """The types that a size target may not choose: the runtime or the user has."""
    chooser = _Chooser(model, overrides, has_imatrix=False)
    return {name: choice for name in model.tensors if (choice := chooser.settled(name))}


class _Chooser:
    """Counts the tensors of each role as it meets them, since some rules go by position."""

    def __init__(self, model: Model, overrides: Overrides, has_imatrix: bool) -> None:
        def number(key: str, default: int = 0) -> int:
            return whole_number(model.metadata, f"{model.architecture}.{key}", default)

        architecture = architecture_of(model)
        self.tensors, self.overrides = model.tensors, overrides
        self.layers = number("block_count")
        self.totals = Counter(map(role_of, model.tensors))
        self.seen = Counter[Role]()
        self.is_diffusion = diffusion.is_diffusion(architecture, model.tensors)
        self.projector_kinds = projectors.kinds_of(model.metadata) if architecture.kind == "projector" else None
        heads = number("attention.head_count")
        key_heads = number("attention.head_count_kv", heads)
        is_65b = architecture.quantizing.gqa_in_70b and heads == key_heads
        self.traits = mix_rules.Traits(
            architecture=architecture,
            is_70b=architecture.quantizing.layers_of_70b == self.layers and not is_65b,
            experts=number("expert_count"),
            queries_per_key=heads // key_heads if key_heads else 0,
            has_imatrix=has_imatrix,
        )

    def choose(self, name: str, mix: Mix) -> Choice:
        if mix.base.is_quantized and not self.overrides.pure:
            return self.settled(name) or fitted(*self._by_rules(name, mix), self.tensors[name])
        asked = self._kept(name) or self._asked(name, patterns=mix.base.is_quantized, tied=False)
        return asked or fitted(mix.base, "base type", self.tensors[name])

    def settled(self, name: str) -> Choice | None:
        return self._kept(name) or self._asked(name, patterns=True, tied=not self.totals[Role.OUTPUT])

    def _kept(self, name: str) -> Choice | None:
        tensor, kinds = self.tensors[name], self.projector_kinds
        if kinds is not None and projectors.needs_f16(name, kinds):
            return Choice(TensorType.F16, "older llama.cpp builds use it only as F16")
        if kinds is not None and projectors.unusable(name, tensor.shape, tensor.type, kinds):
            return Choice(TensorType.F32, f"llama.cpp cannot use it as {tensor.type}")
        reason = self._reason_to_keep(name, tensor)
        return Choice(tensor.type, reason) if reason else None

    def _reason_to_keep(self, name: str, tensor: Tensor) -> str | None:
        holds_weights = tensor.type in (*FLOATS, TensorType.F8_E4M3) or tensor.type.is_quantized
        has_rows = tensor.size and len(tensor.shape) <= _GGML_DIMENSIONS
        if not (holds_weights and has_rows and is_quantizable(name, tensor.shape, self.traits.architecture.name)):
            return "never quantized"
        if self.projector_kinds is not None and projectors.needs_floats(name, tensor.shape, self.projector_kinds):
            return "llama.cpp uses it only as floats"
        if self.is_diffusion and diffusion.keeps_type(name, tensor.shape):
            return "never quantized in a diffusion model"
        if self.overrides.leave_output and role_of(name) is Role.OUTPUT:
            return "--leave-output-tensor"
        return None

    def _asked(self, name: str, *, patterns: bool, tied: bool) -> Choice | None:
        """With `tied`, the embedding also counts as the output."""
        overrides, role, tensor = self.overrides, role_of(name), self.tensors[name]
        rule = overrides.pattern_for(name)
        # A pattern may set the large table of per-layer embeddings apart from the ordinary one.
        if role is Role.EMBEDDING and overrides.embedding_type and not (rule and name.startswith("per_layer_")):
            return fitted(overrides.embedding_type, "--token-embedding-type", tensor)
        if rule and patterns and not (role is Role.OUTPUT and overrides.output_type):
            return fitted(rule.type, rule.reason, tensor)
        if overrides.output_type and (role is Role.OUTPUT or (role is Role.EMBEDDING and tied)):
            return fitted(overrides.output_type, "--output-tensor-type", tensor)
        return None

    def _by_rules(self, name: str, mix: Mix) -> tuple[TensorType, str]:
        if self.is_diffusion:
            earlier_values = self.seen[Role.VALUE]
            self.seen[Role.VALUE] += diffusion.is_value(name)
            return diffusion.choose(name, mix, earlier_values)
        if (role := role_of(name)) is Role.EMBEDDING and not self.totals[Role.OUTPUT]:
            role = Role.OUTPUT  # tied: it also gives the logits
        place = self._place(name, role, mix)
        return mix_rules.choose(mix_rules.Site(self.traits, name, role, self.tensors[name].shape, mix, *place))

    def _place(self, name: str, role: Role, mix: Mix) -> tuple[int, int]:
        index = self.seen[role]
        self.seen[role] += 1
        if role is Role.VALUE:
            return index, self.totals[role]
        # A layer of experts has several tensors in a role, so its number is read from the name. llama-quantize
        # skips that step in its lowest mixes.
        layer = layer_of(name)
        if self.traits.experts > 1 and layer is not None and mix.name not in mix_rules.LOW_BIT:
            return layer, self.layers
        return index, self.layers
