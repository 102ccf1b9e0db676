"""Lays out a GGUF file: its header, and the place of every tensor."""

import struct
from collections.abc import Mapping, Sequence

import numpy as np

from ...quant.errors import UnsupportedError
from .. import strings
from ..metadata import Value
from ..model import Entry, Layout
from . import spec

_CODES = {dtype: code for code, dtype in spec.SCALARS.items()}


def layout(metadata: Mapping[str, Value], entries: Sequence[Entry]) -> Layout:
    alignment = spec.alignment_of(metadata, "")
    header = bytearray(spec.MAGIC + struct.pack("<IQQ", spec.VERSION, len(entries), len(metadata)))
    for key, value in metadata.items():
        try:
            code, encoded = encode(value)
            header += strings.pack([key]) + struct.pack("<I", code) + encoded
        except (struct.error, OverflowError, UnicodeEncodeError):
            raise UnsupportedError.of(
                "bad-metadata", key, f"this key cannot hold the value {value!r:.60}", "correct that value"
            ) from None
    offsets, end = {}, 0
    for name, type, shape, nbytes in entries:
        header += strings.pack([name]) + struct.pack(f"<I{len(shape)}QIQ", len(shape), *reversed(shape), type.id, end)
        offsets[name] = end
        end += spec.padded(nbytes, alignment)
    if len(header) > spec.MAX_HEADER_BYTES:
        raise UnsupportedError.of(
            "over-limit",
            "",
            f"the header would be over the limit of {spec.MAX_HEADER_BYTES >> 20} MiB",
            "remove or shorten the largest metadata values",
        )
    start = spec.padded(len(header), alignment)
    return Layout(start + end, {0: bytes(header)}, {name: start + offset for name, offset in offsets.items()})


def encode(value: Value) -> tuple[int, bytes]:
    """The type code and the bytes of a value."""
    match value:
        case str():
            return spec.STRING, strings.pack([value])
        case np.generic():
            return _CODES[value.dtype], value.tobytes()
        case bool():
            return spec.BOOL, bytes([value])
        case int():
            return spec.UINT32, struct.pack("<I", value)
        case float():
            return spec.FLOAT32, struct.pack("<f", value)
        case np.ndarray():
            code, items = _CODES[value.dtype], value.tobytes()
        case list():
            code, items = spec.STRING, strings.pack(value)
        case tuple():
            code, items = spec.ARRAY, b"".join(encode(item)[1] for item in value)
    return spec.ARRAY, struct.pack("<IQ", code, len(value)) + items
