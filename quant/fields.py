"""Unpacks blocks into their scales, mins and codes, so that values can be rounded again with the same scales."""

from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from . import isa
from .errors import OptionError, UnsupportedError
from .types import TensorType


@dataclass(frozen=True)
class _Format:
    levels: range | tuple[int, ...]
    group_size: int
    scales: range | None = None  # None where the block is one group
    has_offset: bool = False


_IQ4_LEVELS = (-127, -104, -83, -65, -49, -35, -22, -10, 1, 13, 25, 38, 53, 69, 89, 113)
_FORMATS = {
    TensorType.Q4_0: _Format(range(-8, 8), 32),
    TensorType.Q4_1: _Format(range(16), 32, has_offset=True),
    TensorType.Q5_0: _Format(range(-16, 16), 32),
    TensorType.Q5_1: _Format(range(32), 32, has_offset=True),
    TensorType.Q8_0: _Format(range(-128, 128), 32),
    TensorType.Q2_K: _Format(range(4), 16, range(16), has_offset=True),
    TensorType.Q3_K: _Format(range(-4, 4), 16, range(-32, 32)),
    TensorType.Q4_K: _Format(range(16), 32, range(64), has_offset=True),
    TensorType.Q5_K: _Format(range(32), 32, range(64), has_offset=True),
    TensorType.Q6_K: _Format(range(-32, 32), 16, range(-128, 128)),
    TensorType.IQ4_NL: _Format(_IQ4_LEVELS, 32),
    TensorType.IQ4_XS: _Format(_IQ4_LEVELS, 32, range(-32, 32)),
}
UNPACKABLE = frozenset(_FORMATS)


@dataclass(frozen=True)
class Fields:
    """Rows of blocks, in which `value = steps[group] * table[code] + offsets[group]`, exactly, in float32.

    A group is `group_size` adjacent values. A type whose block is one group stores no scales or mins: its scales are
    1, and its mins are -1 if it has an offset. Without an offset, `mins` and `dmin` are 0.
    """

    type: TensorType
    codes: NDArray[np.uint8]  # (rows, columns)
    scales: NDArray[np.int16]  # (rows, groups)
    mins: NDArray[np.int16]  # (rows, groups)
    d: NDArray[np.float16]  # (rows, blocks)
    dmin: NDArray[np.float16]  # (rows, blocks)

    @property
    def table(self) -> NDArray[np.float32]:
        """The level of each code, ascending."""
        return np.array(_format(self.type).levels, np.float32)

    @property
    def group_size(self) -> int:
        return _format(self.type).group_size

    @property
    def steps(self) -> NDArray[np.float32]:
        """(rows, groups). A step may be negative or zero."""
        return self._by_group(self.d, self.scales)

    @property
    def offsets(self) -> NDArray[np.float32]:
        """(rows, groups)"""
        return -self._by_group(self.dmin, self.mins)

    def _by_group(self, halves: NDArray[np.float16], integers: NDArray[np.int16]) -> NDArray[np.float32]:
        repeated = np.repeat(halves.astype(np.float32), self.type.block_size // self.group_size, axis=1)
        return repeated * integers.astype(np.float32)


def unpack(blocks: NDArray[np.uint8], type: TensorType) -> Fields:
    """The fields of `blocks`, which has the shape (rows, bytes)."""
    format = _format(type)
    if blocks.ndim != 2 or blocks.dtype != np.uint8 or blocks.shape[1] % type.block_bytes:
        expected = f"uint8 of shape (rows, a multiple of {type.block_bytes})"
        raise OptionError.of("bad-option", "", f"{type} data must be {expected}, got {blocks.dtype} {blocks.shape}")
    rows, count, groups = len(blocks), blocks.shape[1] // type.block_bytes, type.block_size // format.group_size
    records = np.empty((rows, count), _record(type))
    isa.kernels().repack(np.ascontiguousarray(blocks), type.id, records, False)

    scales, mins = (
        records[name][..., :groups].astype(np.int16).reshape(rows, count * groups) for name in ("scales", "mins")
    )
    if format.scales:
        scales += format.scales.start
    else:
        scales[:], mins[:] = 1, -format.has_offset
    codes = records["codes"].copy().reshape(rows, count * type.block_size)
    return Fields(type, codes, scales, mins, records["d"].copy(), records["dmin"].copy())


def pack(fields: Fields) -> NDArray[np.uint8]:
    """The inverse of `unpack`."""
    type, format = fields.type, _format(fields.type)
    (rows, count), groups = fields.d.shape, type.block_size // format.group_size
    records = np.zeros((rows, count), _record(type))
    records["d"], records["dmin"] = fields.d, fields.dmin
    stored: dict[str, tuple[NDArray[np.integer[Any]], range, int]] = {}
    stored["codes"] = (fields.codes, range(len(format.levels)), type.block_size)
    if format.scales:
        stored["scales"] = fields.scales, format.scales, groups
        if format.has_offset:
            stored["mins"] = fields.mins, format.scales, groups
    for name, (values, allowed, per_block) in stored.items():
        if values.shape != (rows, count * per_block):
            raise OptionError.of(
                "bad-option", "", f"{name} must have the shape {(rows, count * per_block)}, got {values.shape}"
            )
        if values.size and not (int(values.min()) in allowed and int(values.max()) in allowed):
            raise OptionError.of("bad-option", "", f"the {name} of {type} must lie in {allowed[0]}..{allowed[-1]}")
        records[name][..., :per_block] = (values - allowed.start).reshape(rows, count, per_block)
    blocks = np.empty((rows, count * type.block_bytes), np.uint8)
    isa.kernels().repack(blocks, type.id, records, True)
    return blocks


def _format(type: TensorType) -> _Format:
    if type not in _FORMATS:
        raise UnsupportedError.of(
            "unsupported-type", "", f"cannot unpack {type}", f"choose from {', '.join(map(str, _FORMATS))}"
        )
    return _FORMATS[type]


def _record(type: TensorType) -> np.dtype[np.void]:
    """What `layout_record` in kernels/layouts.pxi reads and writes."""
    halves = [("d", "<f2"), ("dmin", "<f2")]
    return np.dtype([*halves, ("scales", "u1", 16), ("mins", "u1", 16), ("codes", "u1", type.block_size)])
