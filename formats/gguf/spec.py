"""The constants of GGUF, and the limits that we put on it.

magic, version:u32, tensor count:u64, key count:u64
each key:     name:string, type:u32, value
each tensor:  name:string, rank:u32, dimensions:u64[rank] (row length first), type:u32, offset:u64
padding to the alignment, then the data, to which the offsets are relative
"""

from collections.abc import Mapping
from typing import Any

import numpy as np

from ...quant.errors import FormatError
from ..metadata import Value

MAGIC = b"GGUF"
VERSION = 3
DEFAULT_ALIGNMENT = 32
# Our key for taking up room in a header. Empty, it takes 32 bytes, which is the least gap that needs filling.
FILLER = "edit.padding"

UINT32, FLOAT32, BOOL, STRING, ARRAY = 4, 6, 7, 8, 9
SCALARS: dict[int, np.dtype[Any]] = {
    code: np.dtype(name)
    for code, name in {
        0: "u1", 1: "i1", 2: "<u2", 3: "<i2", UINT32: "<u4", 5: "<i4", FLOAT32: "<f4", BOOL: "?",
        10: "<u8", 11: "<i8", 12: "<f8",
    }.items()
}  # fmt: skip

# ggml's own limits.
GGML_MAX_RANK = 4
MAX_NAME_BYTES = 63

# Ours, each far above any published model. Together they bound the time and memory that a header can cost.
MAX_HEADER_BYTES = 256 << 20
MAX_RANK = 8
MAX_KEYS = 1 << 16
MAX_TENSORS = 1 << 18
MAX_STRINGS = 1 << 23
MAX_ARRAYS = 1 << 18
MAX_DEPTH = 16
MAX_ALIGNMENT = 1 << 24


def alignment_of(metadata: Mapping[str, Value], file: str) -> int:
    alignment = metadata.get("general.alignment", DEFAULT_ALIGNMENT)
    if type(alignment) is not int or not 0 < alignment <= MAX_ALIGNMENT or alignment.bit_count() != 1:
        raise FormatError.of(
            "bad-metadata",
            file,
            f"general.alignment is {alignment!s:.40}",
            f"it must be a UINT32 power of two, {MAX_ALIGNMENT} at most",
        )
    return alignment


def padded(size: int, alignment: int) -> int:
    return size + -size % alignment


def is_short(name: str) -> bool:
    """Whether ggml, as llama.cpp builds it, takes a tensor of this name. Image models are made for longer ones."""
    return len(name.encode("utf-8", "surrogateescape")) <= MAX_NAME_BYTES
