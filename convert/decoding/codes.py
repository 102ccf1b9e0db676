"""Small numbers as checkpoints store them: integers packed into 32-bit words, and 8-bit floats."""

import math
from dataclasses import dataclass
from functools import cache

import numpy as np
from numpy.typing import NDArray

from ...formats.sources import Bytes
from ...formats.tensors import Floats, Foreign, Tensor
from ...quant.types import TensorType

# The bits of the mantissa, the bias of the exponent, and the codes that are not finite.
FLOAT8 = {
    "F8_E4M3": (3, 7, (0x7F, 0xFF)),
    "F8_E4M3FNUZ": (3, 8, (0x80,)),
    "F8_E5M2": (2, 15, (*range(0x7C, 0x80), *range(0xFC, 0x100))),
    "F8_E5M2FNUZ": (2, 16, (0x80,)),
}
# The nibble of a word that holds each of its eight outputs.
_AWQ_NIBBLES = (0, 4, 1, 5, 2, 6, 3, 7)


def dtype_of(tensor: Tensor) -> str:
    return tensor.dtype if isinstance(tensor, Foreign) else tensor.type.name


@cache
def float8_table(dtype: str) -> Floats:
    """The value of each of the 256 codes. E8M0, a bare exponent, is also found stored as U8."""
    codes = np.arange(256)
    if dtype not in FLOAT8:
        return np.where(codes == 0xFF, np.nan, np.ldexp(1.0, codes - 127)).astype(np.float32)
    bits, bias, not_finite = FLOAT8[dtype]
    exponents, mantissas = np.divmod(codes & 0x7F, 1 << bits)
    magnitudes = np.ldexp((exponents > 0) + mantissas / (1 << bits), np.maximum(exponents, 1) - bias)
    return np.where(np.isin(codes, not_finite), np.nan, np.where(codes < 0x80, 1, -1) * magnitudes).astype(np.float32)


def word_count(count: int, bits: int) -> int:
    return -(-count * bits // 32)


@dataclass(frozen=True)
class Packed(Tensor):
    """Each row of `words` is a stream of fields, lowest bit first. They are given less half their range, as int8."""

    words: Tensor
    bits: int
    minus_one: bool = False
    """GPTQ's first format subtracts one from each zero point, after packing, so that a zero borrows from the next."""

    def rows(self, start: int, stop: int) -> Bytes:
        stream = self.words.rows(start, stop)
        if self.minus_one and 32 % self.bits == 0:
            stream = (stream.view("<u4") + np.uint32(0xFFFFFFFF // ((1 << self.bits) - 1))).view(np.uint8)
        fields = _fields(stream, self.bits)[:, : self.columns]
        if self.minus_one and 32 % self.bits:
            fields = (fields + np.uint8(1)) & np.uint8((1 << self.bits) - 1)
        return fields - np.uint8(1 << (self.bits - 1))


def packed(words: Tensor, bits: int, columns: int, *, minus_one: bool = False) -> Packed:
    return Packed(TensorType.I8, (*words.shape[:-1], columns), words, bits, minus_one)


def _fields(stream: Bytes, bits: int) -> Bytes:
    # The fields fall in the same places again after this many bytes.
    period = bits // math.gcd(bits, 8)
    if short := -stream.shape[1] % period:
        stream = np.pad(stream, ((0, 0), (0, short)))
    cycles = stream.reshape(-1, period)
    fields = np.empty((len(cycles), 8 * period // bits), np.uint8)
    for place in range(fields.shape[1]):
        byte, shift = divmod(place * bits, 8)
        field = cycles[:, byte] >> shift
        if shift + bits > 8:
            field |= cycles[:, byte + 1] << (8 - shift)
        fields[:, place] = field & ((1 << bits) - 1)
    return fields.reshape(len(stream), -1)


@dataclass(frozen=True)
class AwqPacked(Tensor):
    """Each row of `words` holds eight rows of 4-bit fields, in AWQ's order. They are given less 8, as int8."""

    words: Tensor

    def rows(self, start: int, stop: int) -> Bytes:
        words = self.words.rows(start // 8, -(-stop // 8)).reshape(-1, self.columns, 4)
        fields: NDArray[np.uint8] = np.empty((len(words), 8, self.columns), np.uint8)
        for row, nibble in enumerate(_AWQ_NIBBLES):
            fields[:, row] = ((words[:, :, nibble // 2] >> 4 * (nibble % 2)) & 15) - np.uint8(8)
        return fields.reshape(-1, self.columns)[start % 8 :][: stop - start]


def interleaved(words: Tensor) -> AwqPacked:
    return AwqPacked(TensorType.I8, (8 * words.shape[0], words.shape[1]), words)
