"""What each output format asks of a model: the types of its tensors, and the metadata that records them."""

import re
from collections.abc import Callable, Sequence
from dataclasses import dataclass

from ..architectures.roles import file_order
from ..formats import whisper_cpp
from ..formats.metadata import Metadata
from ..formats.model import Model
from ..formats.tensors import Tensor
from ..quant.errors import OptionError, UnsupportedError
from ..quant.types import TensorType
from .mixes import Mix
from .recipe import Overrides
from .selection import choose_types, fitted
from .variant import Choice

_QUANTIZATION_VERSION = 2

_RWKV_TYPES = ("F32", "F16", "Q8_0", "Q5_1", "Q5_0", "Q4_1", "Q4_0")
# Not F32: whisper.cpp loads such a file, and then aborts in its first convolution.
_WHISPER_TYPES = (*_RWKV_TYPES[1:], "BF16", "Q6_K", "Q5_K", "Q4_K", "Q3_K", "Q2_K", "IQ4_NL", "IQ4_XS", "IQ3_S")
_RWKV_LOW_RANK = re.compile(r"\.att\.[wavg][12]$")


@dataclass(frozen=True)
class Typing:
    """How the tensors of one kind of file get their types."""

    default_type: str
    choose: Callable[[Model, Mix, Overrides, bool], dict[str, Choice]]
    """The flag says whether there is an imatrix. Refuses a mix that the format's runtime cannot load."""
    stamp: Callable[[Mix], Metadata] = lambda _: {}


def _stamp_gguf(mix: Mix) -> Metadata:
    return {"general.quantization_version": _QUANTIZATION_VERSION, "general.file_type": mix.id}


def _choose_for_rwkv_cpp(model: Model, mix: Mix, overrides: Overrides, has_imatrix: bool) -> dict[str, Choice]:
    """The choices of rwkv.cpp's converter for F32 and F16, and of its quantizer for the rest."""
    choices = {name: _rwkv_choice(name, tensor, mix, overrides) for name, tensor in model.tensors.items()}
    for type in (mix.base, *(choice.type for choice in choices.values())):
        _require_among(type, _RWKV_TYPES, model)
    return choices


def _rwkv_choice(name: str, tensor: Tensor, mix: Mix, overrides: Overrides) -> Choice:
    base = mix.base
    if len(tensor.shape) != 2 or name.endswith(".r_k"):
        return Choice(TensorType.F32, "never quantized")
    ends = {"emb.weight": overrides.embedding_type, "head.weight": overrides.output_type}
    if asked := ends.get(name):
        return fitted(asked, "asked for", tensor)
    if not base.is_quantized:
        return Choice(TensorType.F32, "decay or mixing") if ".time_" in name else Choice(base, "base type")
    if matched := overrides.pattern_for(name):
        return fitted(matched.type, matched.reason, tensor)
    if name in ends or _RWKV_LOW_RANK.search(name):
        return Choice(TensorType.F16 if tensor.type is TensorType.BF16 else tensor.type, "sensitive")
    return fitted(base, "base type", tensor)


def _choose_for_whisper_cpp(model: Model, mix: Mix, overrides: Overrides, has_imatrix: bool) -> dict[str, Choice]:
    """One type for all matrices. Their rows are multiples of the embedding's, so what holds those holds all."""
    _require_among(mix.base, _WHISPER_TYPES, model)
    if overrides.leave_output or overrides.names_a_type:
        cause = "whisper.cpp loads all matrices in one type"
        raise UnsupportedError.of("option-not-applicable", "", cause, "leave out the options for single tensors")
    common = fitted(mix.base, "base type", model.tensors[whisper_cpp.EMBEDDING])
    return {
        name: common
        if whisper_cpp.is_matrix(name, tensor.shape)
        else Choice(whisper_cpp.required_type(name, tensor.shape, common.type), "never quantized")
        for name, tensor in model.tensors.items()
    }


def _choose_for_adapter(model: Model, mix: Mix, overrides: Overrides, has_imatrix: bool) -> dict[str, Choice]:
    if mix.base.is_quantized:
        raise OptionError.of("unsupported-type", "", f"an adapter is written as F16, BF16 or F32, not as {mix.name}")
    if overrides.leave_output or overrides.names_a_type:
        cause = "an adapter has all its tensors in one type"
        raise UnsupportedError.of("option-not-applicable", "", cause, "leave out the options for single tensors")
    return {name: Choice(mix.base, "base type") for name in sorted(model.tensors, key=file_order)}


def _require_among(type: TensorType, allowed: Sequence[str], model: Model) -> None:
    if type.name not in allowed:
        cause = f"{model.format} files are not written in {type}"
        raise UnsupportedError.of("unsupported-type", "", cause, f"choose from {', '.join(allowed)}")


BY_FORMAT = {
    "gguf": Typing("Q4_K_M", choose_types, _stamp_gguf),
    "rwkv.cpp": Typing("Q5_1", _choose_for_rwkv_cpp),
    "whisper.cpp": Typing("Q4_K_M", _choose_for_whisper_cpp),
}
ADAPTER = Typing("F16", _choose_for_adapter, _stamp_gguf)


def typing_of(model: Model, *, converted: bool) -> Typing:
    """An adapter that is already a GGUF file is quantized like any other, as llama-quantize does it."""
    return ADAPTER if converted and model.metadata.get("general.type") == "adapter" else BY_FORMAT[model.format]
