"""From a GGUF back to what transformers loads: a family's tables, run backwards."""

from collections import Counter
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np

from ..formats.model import Model
from ..formats.slabs import slabs
from ..formats.tensors import FLOATS, Tensor
from ..quant import codec
from ..quant.errors import UnsupportedError, WeightError, warn
from ..quant.types import TensorType
from . import generation
from .mapping.header import Header, token_settings
from .mapping.pooling import pooling_files
from .restoring import Restoration, name_of, restorable, restore

DTYPES = {TensorType.F32: "float32", TensorType.F16: "float16", TensorType.BF16: "bfloat16"}

# What float32 loses on the way through a step and back, such as adding one to a norm and taking it away.
_ROUND_TRIP_ERROR = 3e-7


@dataclass(frozen=True)
class Export:
    """A checkpoint, but for its tokenizer."""

    type: TensorType
    documents: Mapping[str, Any]
    """Its JSON files, by name."""
    tensors: Mapping[str, Tensor]
    types: Mapping[str, tuple[TensorType, str]]
    """For each tensor, the type to write it in and the reason."""


def reverse(model: Model, type: TensorType | None = None) -> Export:
    """The checkpoint that gives this model: all in `type`, or else as precise as the file is."""
    if model.format != "gguf":
        cause = f"this is a {model.format} file, and only GGUF files can be exported"
        raise UnsupportedError.of("wrong-format", name_of(model), cause)
    restoration = restore(model, packed=type is None)
    if restoration is None or restoration.family.unexported:
        raise _refusal(model, restoration)
    _, settings, tensors, lost = restoration
    if lost:
        cause = f"transformers has no setting for {', '.join(lost[:8]):.300}"
        warn("left-out", "", f"{cause}, so the export may compute something else")

    main = type or _main_type(tensors)
    types = {name: _choose(tensor, main, asked=type is not None) for name, tensor in tensors.items()}
    documents = pooling_files(Header(model)) | {"config.json": settings | {"dtype": DTYPES[main]}}
    if settings["architectures"][0].endswith(("ForCausalLM", "LMHeadModel")):
        documents[generation.FILENAME] = generation.restore(model.metadata, token_settings(model.metadata))
    return Export(main, documents, tensors, types)


def _refusal(model: Model, restoration: Restoration | None) -> UnsupportedError:
    cause = f"this {model.architecture!r:.40} model cannot be exported"
    if restoration:
        return UnsupportedError.of("unsupported-model", name_of(model), f"{cause}, as {restoration.family.unexported}")
    known = ", ".join(sorted((family.name for family in restorable() if not family.unexported), key=str.lower))
    return UnsupportedError.of("unsupported-model", name_of(model), cause, f"the families that can: {known}")


def _main_type(tensors: Mapping[str, Tensor]) -> TensorType:
    """That of most of the bytes. Only F32 holds what a block type decodes to."""
    sizes = Counter[TensorType]()
    for tensor in tensors.values():
        if tensor.type is not TensorType.I8:
            sizes[tensor.type if tensor.type in FLOATS else TensorType.F32] += tensor.size
    return sizes.most_common(1)[0][0]


def _choose(tensor: Tensor, main: TensorType, *, asked: bool) -> tuple[TensorType, str]:
    if asked or tensor.type is main:
        return main, "the model's type"
    if tensor.type.is_quantized:
        return TensorType.F32, "decoded"
    if tensor.type is TensorType.F32 and _was_widened(tensor, main):
        return main, "had been widened for llama.cpp"
    return tensor.type, "as stored"


def _was_widened(tensor: Tensor, type: TensorType) -> bool:
    for slab in slabs(tensor.row_count, tensor.columns):
        values = tensor.values(*slab)
        try:
            narrowed = codec.decode(codec.encode(values, type), type)
        except WeightError:
            return False
        if not np.allclose(narrowed, values, rtol=_ROUND_TRIP_ERROR, atol=_ROUND_TRIP_ERROR):
            return False
    return True
