"""The safetensors container: a 64-bit length, a JSON header of that length, then the data without gaps."""

import json
import math
import struct
from collections.abc import Sequence
from typing import Any

from ..quant.types import TensorType
from .cursor import Cursor
from .model import Entry, Layout
from .sources import ByteSource, head
from .tensors import Foreign, Shape, Stored
from .text import parse_json, refuse_placeholder

MAX_HEADER_BYTES = 100 << 20
_MAX_RANK = 8

_NATIVE = {name: TensorType[name] for name in ("F64", "F32", "F16", "BF16", "I64", "I32", "I16", "I8")}
_FOREIGN = {
    **dict.fromkeys(("BOOL", "U8", "F8_E4M3", "F8_E4M3FNUZ", "F8_E5M2", "F8_E5M2FNUZ", "F8_E8M0"), TensorType.I8),
    "U16": TensorType.I16,
    "U32": TensorType.I32,
    "U64": TensorType.I64,
}


def read(source: ByteSource) -> dict[str, Stored]:
    cursor, header = _header(source)
    tensors = {name: _tensor(cursor, name, entry) for name, entry in header.items() if name != "__metadata__"}
    end = cursor.position
    for name, tensor in sorted(tensors.items(), key=lambda item: (item[1].offset, item[1].nbytes)):
        if tensor.offset != end:
            raise cursor.damaged(f"tensor {name!r} does not start where the one before it ends")
        end += tensor.nbytes
    if end != source.size:
        fault = "cut short" if end > source.size else "damaged"
        raise cursor.error(
            "damaged-file",
            f"{fault}: it has {source.size:,} bytes and its header describes {end:,}",
            "download it again",
        )
    return tensors


def framework(source: ByteSource) -> object:
    """The library whose layout the tensors have, if the file says: "pt" or "mlx", for example."""
    metadata = _header(source)[1].get("__metadata__")
    return metadata.get("format") if isinstance(metadata, dict) else None


def layout(entries: Sequence[Entry]) -> Layout:
    """Wider elements go first, so that every tensor is aligned. Tensors of bytes are written as unsigned."""
    header: dict[str, Any] = {"__metadata__": {"format": "pt"}}
    offsets, end = {}, 0
    for name, type, shape, nbytes in sorted(entries, key=lambda entry: -entry.type.block_bytes):
        dtype = "U8" if type is TensorType.I8 else type.name
        header[name] = {"dtype": dtype, "shape": shape, "data_offsets": (end, end + nbytes)}
        offsets[name] = end
        end += nbytes
    text = json.dumps(header, separators=(",", ":")).encode()
    text += b" " * (-len(text) % 8)
    start = 8 + len(text)
    return Layout(start + end, {0: struct.pack("<Q", len(text)) + text}, {n: start + at for n, at in offsets.items()})


def _header(source: ByteSource) -> tuple[Cursor, dict[str, Any]]:
    refuse_placeholder(source.name, start := head(source))
    cursor = Cursor(source, MAX_HEADER_BYTES)
    if len(start) > 8 and start[8:9] != b"{":
        raise cursor.error(
            "wrong-format",
            f"not a safetensors file: it starts with {start[:9]!r}",
            "download it again, or give it the suffix of its real format",
        )
    return cursor, parse_json(cursor.take(cursor.unpack("Q", "the header")[0], "the header"), source.name)


def _tensor(cursor: Cursor, name: str, entry: Any) -> Stored:
    match entry:
        case {"dtype": str(dtype), "shape": [*shape], "data_offsets": [int(start), int(stop)]} if is_shape(shape):
            pass
        case _:
            raise cursor.damaged(f"tensor {name!r} has no valid dtype, shape and offsets")
    if dtype not in _NATIVE | _FOREIGN:
        raise cursor.error(
            "unsupported-format",
            f"tensor {name!r} has the dtype {dtype!r}, which is not supported",
            "save the model in BF16, F16 or F32",
        )
    tensor = stored_as(dtype, tuple(shape), cursor.source, cursor.position + start)
    if stop - start != tensor.nbytes:
        raise cursor.damaged(f"tensor {name!r} has {stop - start:,} bytes, but its shape needs {tensor.nbytes:,}")
    return tensor


def stored_as(dtype: str, shape: Shape, source: ByteSource, offset: int) -> Stored:
    if dtype in _NATIVE:
        return Stored(_NATIVE[dtype], shape, source, offset)
    return Foreign(_FOREIGN[dtype], shape, source, offset, dtype)


def is_shape(lengths: Sequence[Any]) -> bool:
    return (
        len(lengths) <= _MAX_RANK
        and all(type(length) is int and length >= 0 for length in lengths)
        and not math.prod(max(length, 1) for length in lengths) >> 56
    )
