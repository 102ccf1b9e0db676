"""The file format of whisper.cpp (ggml-*.bin).

magic, ten sizes:u32, 1000 * quantization version + weight type:u32
mel bands:u32, frequency bins:u32, filters:f32[bands][bins]
token count:u32, each token: length:u32, bytes
then the tensors, as records
"""

import struct
from collections.abc import Mapping, Sequence
from functools import partial

import numpy as np

from ..quant.errors import UnsupportedError
from ..quant.types import TensorType
from . import records
from .cursor import Cursor
from .metadata import Metadata, Value, whole_number
from .model import Entry, Layout, Model
from .sources import ByteSource
from .tensors import Shape

MAGIC = b"lmgg"  # "ggml" as a little-endian number
FREQUENCY_BINS = 201

FILTERS, TOKENS = "whisper.mel_filters", "tokenizer.ggml.tokens"
_STACK_KEYS = ("context_length", "embedding_length", "attention.head_count", "block_count")
# In the header's order.
SIZE_KEYS = (
    "whisper.vocab_size",
    *(f"whisper.{stack}.{key}" for stack in ("encoder", "decoder") for key in _STACK_KEYS),
    "whisper.mel_count",
)

# ggml_ftype, which is not the numbering of tensors' types.
_WEIGHT_TYPES = {
    number: TensorType[name]
    for number, name in {
        0: "F32", 1: "F16", 2: "Q4_0", 3: "Q4_1", 7: "Q8_0", 8: "Q5_0", 9: "Q5_1", 10: "Q2_K", 11: "Q3_K", 12: "Q4_K",
        13: "Q5_K", 14: "Q6_K", 15: "IQ2_XXS", 16: "IQ2_XS", 17: "IQ3_XXS", 18: "IQ1_S", 19: "IQ4_NL", 20: "IQ3_S",
        21: "IQ2_S", 22: "IQ4_XS", 23: "IQ1_M", 24: "BF16", 25: "MXFP4",
    }.items()
}  # fmt: skip
_QUANTIZATION_VERSION = 2
# Version 2 changed the blocks of the other types only.
_SAME_SINCE_VERSION_1 = (TensorType.Q5_0, TensorType.Q5_1)
_MAX_TOKENS = 1 << 20
EMBEDDING = "decoder.token_embedding.weight"


def read(source: ByteSource) -> Model:
    cursor = Cursor(source, records.MAX_HEADER_BYTES)
    _, *sizes, stated_type = cursor.unpack("12I", "the header")
    metadata: Metadata = {"general.architecture": "whisper", **dict(zip(SIZE_KEYS, sizes, strict=True))}
    if flaw := flaw_in_sizes(metadata):
        raise cursor.error(
            "damaged-file", f"damaged, or another program's ggml file: {flaw}", "download or write it again"
        )
    weight_type = _weight_type(cursor, stated_type)
    metadata["general.weight_type"] = weight_type.name
    metadata[FILTERS] = _filters(cursor, bands=sizes[-1])
    metadata[TOKENS] = _tokens(cursor, most=sizes[0])
    tensors = records.read(cursor, partial(_tensor_type, cursor))
    records.check_shapes(cursor, tensors, shapes(metadata))
    for name, tensor in tensors.items():
        if tensor.type is not (wanted := required_type(name, tensor.shape, weight_type)):
            raise cursor.damaged(f"tensor {name!r} is {tensor.type}, where the header implies {wanted}")
    return Model("whisper.cpp", metadata, tensors, (source,))


def layout(metadata: Mapping[str, Value], entries: Sequence[Entry]) -> Layout:
    weight_type = next(entry.type for entry in entries if entry.name == EMBEDDING)
    for name, type, shape, _ in entries:
        if type is not (wanted := required_type(name, shape, weight_type)):
            raise UnsupportedError.of(
                "unsupported-type",
                name,
                f"cannot be {type}: in a {weight_type} file it must be {wanted}",
                "choose one type for the whole model",
            )
    stated_type = next(number for number, type in _WEIGHT_TYPES.items() if type is weight_type)
    stated_type += 1000 * _QUANTIZATION_VERSION * weight_type.is_quantized
    sizes, filters, tokens = _sizes(metadata), metadata[FILTERS], metadata[TOKENS]
    assert isinstance(filters, np.ndarray) and isinstance(tokens, list)
    header = bytearray(MAGIC + struct.pack("<13I", *sizes, stated_type, sizes[-1], FREQUENCY_BINS))
    header += filters.astype("<f4").tobytes() + struct.pack("<I", len(tokens))
    for token in tokens:
        encoded = token.encode("utf-8", "surrogateescape")
        header += struct.pack("<I", len(encoded)) + encoded
    return records.layout(bytes(header), entries, lambda type: type.id)


def required_type(name: str, shape: Shape, weight_type: TensorType) -> TensorType:
    """whisper.cpp allocates every tensor before it reads any, so the header's type decides them all."""
    if len(shape) == 3:
        return TensorType.F32 if weight_type is TensorType.F32 else TensorType.F16
    return weight_type if is_matrix(name, shape) else TensorType.F32


def is_matrix(name: str, shape: Shape) -> bool:
    return len(shape) == 2 and name.endswith(".weight")


def flaw_in_sizes(metadata: Mapping[str, Value]) -> str | None:
    """Why whisper.cpp could not run a model of these sizes."""
    sizes = _sizes(metadata)
    vocabulary, _, width, encoder_heads, encoder_layers, _, decoder_width, decoder_heads, decoder_layers, _ = sizes
    if 0 in sizes:
        return f"{SIZE_KEYS[sizes.index(0)]} is 0"
    if width != decoder_width:
        return f"the encoder is {width:,} wide and the decoder {decoder_width:,}"
    if width % encoder_heads or width % decoder_heads:
        return f"a width of {width:,} cannot be shared among {encoder_heads:,} and {decoder_heads:,} heads"
    if max(encoder_layers, decoder_layers) > records.MAX_LAYERS or vocabulary > _MAX_TOKENS:
        return f"it is past the limits of {records.MAX_LAYERS:,} layers and {_MAX_TOKENS:,} tokens"
    return None


def shapes(metadata: Mapping[str, Value]) -> dict[str, Shape]:
    """Every tensor that whisper.cpp expects."""
    vocabulary, frames, width, _, encoder_layers, context, _, _, decoder_layers, bands = _sizes(metadata)

    def module(name: str, *shape: int) -> dict[str, Shape]:
        return {f"{name}.weight": shape, f"{name}.bias": (shape[0], 1) if len(shape) == 3 else shape[:1]}

    def attention(name: str) -> dict[str, Shape]:
        held = module(f"{name}_ln", width) | {f"{name}.key.weight": (width, width)}
        for part in ("query", "value", "out"):
            held |= module(f"{name}.{part}", width, width)
        return held

    def blocks(stack: str, count: int, block: dict[str, Shape]) -> dict[str, Shape]:
        return {f"{stack}.blocks.{number}.{name}": shape for number in range(count) for name, shape in block.items()}

    mlp = module("mlp_ln", width) | module("mlp.0", 4 * width, width) | module("mlp.2", width, 4 * width)
    return {
        "encoder.positional_embedding": (frames, width),
        **module("encoder.conv1", width, bands, 3),
        **module("encoder.conv2", width, width, 3),
        **blocks("encoder", encoder_layers, attention("attn") | mlp),
        **module("encoder.ln_post", width),
        "decoder.positional_embedding": (context, width),
        EMBEDDING: (vocabulary, width),
        **blocks("decoder", decoder_layers, attention("attn") | attention("cross_attn") | mlp),
        **module("decoder.ln", width),
    }


def _sizes(metadata: Mapping[str, Value]) -> list[int]:
    return [whole_number(metadata, key) for key in SIZE_KEYS]


def _weight_type(cursor: Cursor, stated: int) -> TensorType:
    version, number = divmod(stated, 1000)
    if number not in _WEIGHT_TYPES or version > _QUANTIZATION_VERSION:
        raise cursor.damaged(f"the header has the unknown weight type {stated}")
    type = _WEIGHT_TYPES[number]
    if type.is_quantized and version < (1 if type in _SAME_SINCE_VERSION_1 else _QUANTIZATION_VERSION):
        raise UnsupportedError.of(
            "unsupported-format",
            cursor.source.name,
            f"the model is {type}, in the retired block layout of quantization version {version}, which ggml changed "
            "in May 2023",
            "quantize an F16 file again",
        )
    return type


def _tensor_type(cursor: Cursor, number: int, what: str) -> TensorType:
    try:
        return TensorType(number)
    except ValueError:
        raise cursor.damaged(f"{what} has the unknown type {number}") from None


def _filters(cursor: Cursor, bands: int) -> Value:
    if (shape := cursor.unpack("II", "the mel filters")) != (bands, FREQUENCY_BINS):
        raise cursor.damaged(f"the mel filters have the shape {shape}, not {bands, FREQUENCY_BINS}")
    filters = np.frombuffer(cursor.take(4 * bands * FREQUENCY_BINS, "the mel filters"), "<f4")
    if not np.isfinite(filters).all():
        raise cursor.damaged("the mel filters hold NaN or infinity")
    return filters


def _tokens(cursor: Cursor, most: int) -> list[str]:
    what = "the vocabulary"
    (count,) = cursor.unpack("I", what)
    if count > most:
        raise cursor.damaged(f"it claims {count:,} tokens for an embedding of {most:,} rows")
    return [cursor.take(cursor.unpack("I", what)[0], what).decode("utf-8", "surrogateescape") for _ in range(count)]
