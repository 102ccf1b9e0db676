"""NVFP4 and MXFP4: E2M1 codes, two to a byte with the first in the low half, and a scale for each group of them."""

from dataclasses import dataclass

import numpy as np

from ...formats import views
from ...formats.sources import Bytes
from ...formats.tensors import Floats, Tensor
from ...quant.types import TensorType
from ..mapping.mxfp4 import Blocks
from .codes import dtype_of
from .parts import Parts
from .scaled import Block, Scaling, as_floats

_MAGNITUDES = np.array([0, 0.5, 1, 1.5, 2, 3, 4, 6], np.float32)
_VALUES = np.concatenate([_MAGNITUDES, -_MAGNITUDES])
_EXPONENTS = ("U8", "F8_E8M0")
_GROUP_SIZES = (16, 32)
_MXFP4 = TensorType.MXFP4


def look_up_pairs(table: Floats, packed: Bytes, *, high_first: bool = False) -> Floats:
    """The entries of a table of 16 for both halves of every byte, in one lookup of 64 bits."""
    high, low = np.divmod(np.arange(256), 16)
    pairs = table[np.stack((high, low) if high_first else (low, high), axis=1)]
    values: Floats = pairs.view(np.uint64).ravel().take(packed).view(np.float32)
    return values


@dataclass(frozen=True)
class _Float4(Tensor):
    packed: Tensor

    @property
    def batch(self) -> int:
        return self.packed.batch

    def rows(self, start: int, stop: int) -> Bytes:
        return look_up_pairs(_VALUES, self.packed.rows(start, stop)).view(np.uint8)


def take_float4(parts: Parts, codes: str, scales: str, overall: str, *, divide: bool) -> Tensor:
    """MXFP4 if the scales are bare exponents, and otherwise NVFP4, whose FP8 scales share an `overall` one."""
    packed, factors = parts.take(codes, ("U8",), rank=2), parts.take(scales, ("F8_E4M3", *_EXPONENTS), rank=2)
    is_mxfp4 = dtype_of(factors) in _EXPONENTS
    # gpt-oss's stacks of experts have an input in each row, and ModelOpt packs those down the columns.
    if is_transposed := len(packed.shape) == 3 and packed.columns == factors.columns and not is_mxfp4:
        packed, factors = views.swapaxes(packed, -2, -1), views.swapaxes(as_floats(factors), -2, -1)
    shape = (*packed.shape[:-1], 2 * packed.columns)
    group, spill = divmod(shape[-1], factors.columns)
    if factors.shape[:-1] != shape[:-1] or spill or group not in ((_MXFP4.block_size,) if is_mxfp4 else _GROUP_SIZES):
        raise parts.error(
            "wrong-shape", scales, f"has the shape {factors.shape}, which fits no groups of weights shaped {shape}"
        )
    if is_mxfp4:
        return Blocks(_MXFP4, shape, views.reshape(packed, (*factors.shape, group // 2)), factors)
    factors = parts.rescale(factors, overall, divide=divide)
    weight = Scaling(_Float4(TensorType.F32, shape, packed), factors, Block(1, group), batch=packed.batch).tensor()
    return views.swapaxes(weight, -2, -1) if is_transposed else weight
