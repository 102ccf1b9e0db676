"""Tensors as ggml stored them before GGUF, and as rwkv.cpp and whisper.cpp still do: records up to the end of the file.

rank:u32, name length:u32, type:u32, dimensions:u32[rank] (row length first), name, data
"""

import struct
from collections.abc import Callable, Mapping, Sequence

from ..quant.types import TensorType
from .cursor import Cursor
from .model import Entry, Layout
from .tensors import Shape, Stored

# Far above any published model. Together they bound the time and memory that a header can cost.
MAX_HEADER_BYTES = 32 << 20
MAX_LAYERS = 1 << 10
MAX_TENSORS = 1 << 16
_MAX_NAME_BYTES = 255
_MAX_RANK = 3


def read(cursor: Cursor, type_of: Callable[[int, str], TensorType]) -> dict[str, Stored]:
    """`type_of` is given a type's number and what to call its tensor, and refuses those that the format lacks."""
    tensors: dict[str, Stored] = {}
    while cursor.remaining:
        what = f"the tensor at offset {cursor.position:,}"
        if len(tensors) == MAX_TENSORS:
            raise cursor.error(
                "over-limit", f"damaged, or too large: it has more tensors than the limit of {MAX_TENSORS:,}"
            )
        rank, length, number = cursor.unpack("III", what)
        if not (1 <= rank <= _MAX_RANK and 1 <= length <= _MAX_NAME_BYTES):
            raise cursor.damaged(f"{what} claims {rank:,} dimensions and a name of {length:,} bytes")
        shape = cursor.unpack(f"{rank}I", what)[::-1]
        name = cursor.take(length, what).decode("utf-8", "surrogateescape")
        what = f"tensor {name!r}"
        tensor = Stored(type_of(number, what), shape, cursor.source, cursor.position)
        if name in tensors:
            raise cursor.damaged(f"{what} appears twice")
        if not (tensor.size and tensor.type.holds(tensor.columns)):
            raise cursor.damaged(f"{what} has the shape {shape}, which is not whole {tensor.type} blocks")
        cursor.skip(tensor.nbytes, what)
        tensors[name] = tensor
    return tensors


def check_shapes(cursor: Cursor, tensors: Mapping[str, Stored], shapes: Mapping[str, Shape]) -> None:
    """No header counts the records, so only this notices a file that was cut between two of them."""
    for name, shape in shapes.items():
        if name not in tensors:
            raise cursor.error(
                "damaged-file", f"cut short or damaged: tensor {name!r} is missing", "download or write it again"
            )
        if tensors[name].shape != shape:
            raise cursor.damaged(f"tensor {name!r} has the shape {tensors[name].shape}, where {shape} is expected")
    if extra := tensors.keys() - shapes.keys():
        raise cursor.damaged(f"tensor {min(extra)!r} has no place in the model that the header describes")


def layout(header: bytes, entries: Sequence[Entry], number_of: Callable[[TensorType], int]) -> Layout:
    headers, offsets, end = {0: header}, {}, len(header)
    for name, type, shape, nbytes in entries:
        encoded = name.encode("utf-8", "surrogateescape")
        fields = len(shape), len(encoded), number_of(type), *reversed(shape)
        headers[end] = struct.pack(f"<{len(fields)}I", *fields) + encoded
        offsets[name] = end + len(headers[end])
        end = offsets[name] + nbytes
    return Layout(end, headers, offsets)
