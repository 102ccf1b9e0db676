"""From a GGUF back to what transformers loads: a family's tables, run backwards."""

from collections import Counter
from collections.abc import Mapping
from dataclasses import dataclass, fields
from typing import Any

import numpy as np

from ..formats.gguf.keys import TOKEN_IDS, TOKENS
from ..formats.metadata import whole_number
from ..formats.model import Model
from ..formats.slabs import slabs
from ..formats.tensors import FLOATS, Tensor
from ..quant import codec
from ..quant.errors import UnsupportedError, WeightError, warn
from ..quant.types import TensorType
from . import generation
from .families import all_families
from .family import Family
from .mapping.header import Header, Settings
from .mapping.pooling import pooling_files
from .mapping.rules import reverse_rules

DTYPES = {TensorType.F32: "float32", TensorType.F16: "float16", TensorType.BF16: "bfloat16"}

# What float32 loses on the way through a step and back, such as adding one to a norm and taking it away.
_ROUND_TRIP_ERROR = 3e-7
# Keys that only restate others, or tell llama.cpp how to lay out what the tensors show.
_RESTATED = {"rope.scaling.finetuned", "expert_feed_forward_length", "feed_forward_length", "attention.value_length"}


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
    _require_whole_gguf(model)
    file = Header(model)
    family, settings = _settings(file, model.architecture)
    _require_decodable(model)
    if type is not None:
        settings.pop("quantization_config", None)
    documents = pooling_files(file)
    tensors = reverse_rules(family.rules(family.read_config(settings)), file.tensors)
    if unread := sorted(file.unread - _RESTATED):
        cause = f"transformers has no setting for {', '.join(unread[:8]):.300}"
        warn("left-out", "", f"{cause}, so the export may compute something else")

    main = type or _main_type(tensors)
    types = {name: _choose(tensor, main, asked=type is not None) for name, tensor in tensors.items()}
    tokens = _token_ids(model)
    documents["config.json"] = settings | tokens | {"dtype": DTYPES[main]}
    if settings["architectures"][0].endswith(("ForCausalLM", "LMHeadModel")):
        documents[generation.FILENAME] = generation.restore(model.metadata, tokens)
    return Export(main, documents, tensors, types)


def _require_whole_gguf(model: Model) -> None:
    if model.format != "gguf":
        cause = f"this is a {model.format} file, and only GGUF files can be exported"
        raise UnsupportedError.of("wrong-format", "", cause)
    if model.metadata.get("general.type") == "adapter":
        raise UnsupportedError.of("wrong-format", "", "this is an adapter, and only whole models can be exported")


def _require_decodable(model: Model) -> None:
    for name, tensor in model.tensors.items():
        if tensor.type not in codec.DECODABLE:
            raise UnsupportedError.of(
                "unsupported-type", name, f"this tensor is {tensor.type}, which cannot be decoded"
            )


def _settings(file: Header, architecture: str) -> tuple[Family[Any], Settings]:
    reversible = [(f, f.restore) for f in all_families() if isinstance(f, Family) and f.restore]
    for family, restore in reversible:
        if family.target == architecture and family.recognises(file):
            model_type, name, *_ = family.architectures
            settings = {"architectures": [name], "model_type": model_type} | restore(file)
            return family, _from_keys(family, file, settings) | settings
    known = ", ".join(sorted((family.name for family, _ in reversible), key=str.lower))
    cause = f"this {architecture!r:.40} model cannot be exported"
    raise UnsupportedError.of("unsupported-model", "", cause, f"the families that can: {known}")


def _from_keys(family: Family[Any], file: Header, restored: Settings) -> Settings:
    """The family's table of keys, read from right to left."""
    stated = {field.name for field in fields(family.config)}
    settings: Settings = {}
    for key, attribute in family.keys.items():
        file.unread.discard(key)
        if (name := family.config.STATED_AS.get(attribute, attribute)) in stated - restored.keys() - settings.keys():
            settings[name] = file.layers if key == "block_count" else file.value(key)
    return settings


def _token_ids(model: Model) -> Settings:
    tokens = model.metadata.get(TOKENS)
    count = len(tokens) if isinstance(tokens, list) else 0
    ids = {role: i for role, key in TOKEN_IDS.items() if 0 <= (i := whole_number(model.metadata, key, -1)) < count}
    settings: Settings = {f"{role}_token_id": ids.get(role) for role in ("bos", "eos", "pad")}
    if len(ends := list(dict.fromkeys(ids[role] for role in ("eos", "eot", "eom") if role in ids))) > 1:
        settings["eos_token_id"] = ends
    return settings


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
