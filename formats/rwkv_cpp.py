"""The file format of rwkv.cpp.

magic, version:u32, vocabulary size:u32, embedding length:u32, layers:u32, main type:u32
then the tensors, as records
"""

import struct
from collections.abc import Collection, Mapping, Sequence
from functools import partial

from ..quant.errors import UnsupportedError
from ..quant.types import TensorType
from . import records
from .cursor import Cursor
from .metadata import Metadata, Value, whole_number
from .model import Entry, Layout, Model
from .sources import ByteSource
from .tensors import Shape, Stored

MAGIC = b"fmgg"  # "ggmf" as a little-endian number
_FIRST_VERSION, _VERSION = 100, 101

# rwkv.cpp numbers the types in its own way. Those that TensorType lacks are retired.
_TYPES = (
    "F32", "F16", "Q4_0", "Q4_1", "Q4_1_O", "Q4_2", "Q4_3", "Q5_0", "Q5_1", "Q8_0",
    "Q8_1", "Q2_K", "Q3_K", "Q4_K", "Q5_K", "Q6_K", "Q8_K",
)  # fmt: skip
_KEYS = ("vocab_size", "embedding_length", "block_count")
_MAX_LAYER_TENSORS = 64

# The header does not state the model's version. The first of these tensors that layer 0 has tells it.
_VERSIONS = {"att.r_k": "7", "att.time_maa_x": "6", "att.gate.weight": "5.2", "att.ln_x.weight": "5.1"}
# Version 7 mixes the first layer's values into the others', so that layer may lack these or hold dummies.
VALUE_RESIDUAL = ("att.v0", "att.v1", "att.v2")


def read(source: ByteSource) -> Model:
    cursor = Cursor(source, records.MAX_HEADER_BYTES)
    _, version, vocabulary, hidden, layers, number = cursor.unpack("6I", "the header")
    if version not in (_FIRST_VERSION, _VERSION):
        raise cursor.error(
            "unsupported-format",
            f"file version {version} is not rwkv.cpp's ({_FIRST_VERSION} or {_VERSION}): the file is damaged, or an "
            "early llama.cpp's",
            "convert the checkpoint again",
        )
    type_of = partial(_type_of, cursor, version)
    main_type = type_of(number, "the model")
    if not 0 < layers <= records.MAX_LAYERS:
        raise cursor.damaged(f"it claims {layers:,} layers, and the limit is {records.MAX_LAYERS:,}")
    tensors = records.read(cursor, type_of)
    _check(cursor, tensors, vocabulary, hidden, layers)
    metadata = metadata_of(model_version(tensors), vocabulary, hidden, layers)
    return Model("rwkv.cpp", metadata | {"general.weight_type": main_type.name}, tensors, (source,))


def layout(metadata: Mapping[str, Value], entries: Sequence[Entry]) -> Layout:
    sizes = (whole_number(metadata, f"{metadata['general.architecture']}.{key}") for key in _KEYS)
    main_type = min((entry.type for entry in entries), key=lambda type: type.bits_per_weight)
    return records.layout(MAGIC + struct.pack("<5I", _VERSION, *sizes, _number_of(main_type)), entries, _number_of)


def model_version(names: Collection[str]) -> str:
    return next((version for name, version in _VERSIONS.items() if f"blocks.0.{name}" in names), "4")


def metadata_of(version: str, vocabulary: int, hidden: int, layers: int) -> Metadata:
    architecture = f"rwkv{version[0]}"
    own: Metadata = {"version": version, **dict(zip(_KEYS, (vocabulary, hidden, layers), strict=True))}
    return {"general.architecture": architecture} | {f"{architecture}.{key}": value for key, value in own.items()}


def _number_of(type: TensorType) -> int:
    return _TYPES.index(type.name)


def _type_of(cursor: Cursor, version: int, number: int, what: str) -> TensorType:
    if number >= len(_TYPES):
        raise cursor.damaged(f"{what} has the unknown type {number}")
    name = _TYPES[number]
    if name not in TensorType.__members__:
        reason = "a retired format that ggml no longer decodes"
    elif version == _FIRST_VERSION and TensorType[name].is_quantized:
        reason = f"in the retired block layout of file version {_FIRST_VERSION}, which ggml changed in May 2023"
    else:
        return TensorType[name]
    raise UnsupportedError.of(
        "unsupported-format", cursor.source.name, f"{what} is {name}, {reason}", "quantize an FP16 or FP32 file again"
    )


def _check(cursor: Cursor, tensors: Mapping[str, Stored], vocabulary: int, hidden: int, layers: int) -> None:
    """What a file of any version must hold: the tensors that the header implies, and layers that are all alike."""

    def norms(*modules: str) -> dict[str, Shape]:
        return {f"{module}.{part}": (hidden,) for module in modules for part in ("weight", "bias")}

    first = {name: tensor for name, tensor in tensors.items() if name.startswith(("blocks.0.", "blocks.1."))}
    layer = {name.split(".", 2)[2]: tensor.shape for name, tensor in first.items() if ".ln0." not in name}
    if len(layer) > _MAX_LAYER_TENSORS:
        raise cursor.damaged(f"a layer has {len(layer):,} tensors, and the limit is {_MAX_LAYER_TENSORS}")
    layer |= norms("ln1", "ln2") | {f"att.{name}.weight": (hidden, hidden) for name in ("key", "value", "output")}
    shapes = {f"blocks.{number}.{name}": shape for number in range(layers) for name, shape in layer.items()}
    for name in (f"blocks.0.{name}" for name in VALUE_RESIDUAL):
        shapes.pop(name, None)
        shapes |= {name: tensors[name].shape} if name in tensors else {}
    ends: dict[str, Shape] = dict.fromkeys(("emb.weight", "head.weight"), (vocabulary, hidden))
    records.check_shapes(cursor, tensors, ends | norms("blocks.0.ln0", "ln_out") | shapes)
