"""Weights from quantization-aware training (QAT) on Q4_0's grid, which were then published as plain floats.

A quantizer that starts from a block's largest weight finds that grid only if the weight has the code -8.
"""

from typing import TypeAlias

import numpy as np
from numpy.typing import NDArray

from . import codec
from .types import TensorType

Bytes: TypeAlias = NDArray[np.uint8]
Floats: TypeAlias = NDArray[np.float32]

_SIZE = TensorType.Q4_0.block_size
LEVELS = 16
# How far the ratio of two stored values may be from that of their codes.
_ROUNDING = {TensorType.F32: 2.0**-20, TensorType.F16: 2.0**-10, TensorType.BF16: 2.0**-7}
# Outside these, a scale loses bits in float16, and the block is better left to the search.
_LEAST_PEAK, _GREATEST_PEAK = 2.0**-14, 2.0**15
# Half a step of BF16 is at most this many steps of float16.
_NEIGHBOURS = 8


def restore_grid(rows: Bytes, type: TensorType, blocks: Bytes) -> Bytes:
    """`blocks`, the Q4_0 encoding of `rows`, with every block that lay on a grid put back on it.

    A row is looked into only if its first block has few enough distinct values, so other weights cost next to nothing.
    """
    if type not in _ROUNDING:
        return blocks
    firsts = np.sort(codec.decode(rows[:, : type.nbytes(_SIZE)], type), axis=1)
    if (candidates := np.count_nonzero(np.diff(firsts), axis=1) < LEVELS).any():
        values = codec.decode(rows[candidates], type).reshape(-1, _SIZE)
        restored = blocks[candidates].reshape(len(values), -1)
        found, codes = _find_codes(values, _ROUNDING[type])
        restored[found] = pack_q4_0(_fit_scales(values[found], codes, type), codes)
        blocks[candidates] = restored.reshape(-1, blocks.shape[1])
    return blocks


def _find_codes(values: Floats, rounding: float) -> tuple[NDArray[np.intp], NDArray[np.int8]]:
    """The blocks that are whole multiples of some step, to within `rounding`, and the least such multiples."""
    peaks = np.take_along_axis(values, np.abs(values).argmax(axis=1, keepdims=True), axis=1)
    unsolved = np.flatnonzero((np.abs(peaks) >= _LEAST_PEAK) & (np.abs(peaks) <= _GREATEST_PEAK))
    codes = np.zeros(values.shape, np.int8)
    # A peak with a smaller code is found as a multiple of it.
    for peak_code in (-8, -7, -6, -5, -4):
        steps = values[unsolved] / peaks[unsolved] * peak_code
        nearest = np.rint(steps)
        fit = ((np.abs(steps - nearest) <= np.abs(nearest) * rounding) & (nearest < 8)).all(axis=1)
        codes[unsolved[fit]] = nearest[fit]
        unsolved = unsolved[~fit]
    divisors = np.gcd.reduce(codes, axis=1)
    found = np.flatnonzero(divisors)
    return found, codes[found] // divisors[found, None]


def _fit_scales(values: Floats, codes: NDArray[np.int8], type: TensorType) -> Floats:
    """The least-squares scale in 16 bits, or the nearest to it that gives the values back once rounded to `type`."""
    fitted = (values * codes).sum(axis=1, dtype=np.float64) / np.square(codes).sum(axis=1)
    patterns = fitted.astype(np.float16).view(np.int16)
    scales: Floats = patterns.view(np.float16).astype(np.float32)
    unsolved = np.arange(len(values))
    for shift in sorted(range(-_NEIGHBOURS, _NEIGHBOURS + 1), key=abs):
        tried = (patterns[unsolved] + shift).view(np.float16).astype(np.float32)
        rounded = codec.decode(codec.encode(tried[:, None] * codes[unsolved], type), type)
        fit = (rounded == values[unsolved]).all(axis=1)
        scales[unsolved[fit]] = tried[fit]
        unsolved = unsolved[~fit]
    return scales


def pack_q4_0(scales: Floats, codes: NDArray[np.int8]) -> Bytes:
    """A block for each scale and each row of 32 codes."""
    blocks = np.empty((len(codes), TensorType.Q4_0.block_bytes), np.uint8)
    with np.errstate(over="ignore"):
        blocks[:, :2] = scales.astype("<f2")[:, None].view(np.uint8)
    # Eight nibbles at a time: no shift carries from one byte into the next.
    nibbles = (codes + 8).view(np.uint64)
    blocks[:, 2:] = (nibbles[:, :2] | nibbles[:, 2:] << 4).view(np.uint8)
    return blocks
