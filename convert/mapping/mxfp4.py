"""MXFP4 as gpt-oss stores it, and as ggml does. Both hold the same 4-bit codes and scales, so nothing is rounded.

checkpoint   NAME_scales: e      NAME_blocks: | 1  0 | 3  2 | ... | 31 30 |
ggml         e | 16  0 | 17  1 | ... | 31 15 |                    (each byte's high and low half)
"""

from dataclasses import dataclass

import numpy as np

from ...formats import views
from ...formats.sources import Bytes
from ...formats.tensors import Tensor
from ...quant.errors import FormatError
from ...quant.types import TensorType
from .rules import Named, Pool, Rule, Split, Weight

_BLOCK = 32
_CODE_BYTES = 16


@dataclass(frozen=True)
class Packed(Rule):
    """A rule whose source is stored as `_blocks` and `_scales`."""

    rule: Weight | Split

    def applies(self, source: Pool) -> bool:
        return f"{self.rule.source}_blocks" in source

    def applied(self, target: Pool) -> bool:
        names = self.rule.targets if isinstance(self.rule, Split) else [self.rule.target]
        return self.rule.applied(target) and all(target.left[target.prefix + n].type is TensorType.MXFP4 for n in names)

    def forward(self, source: Pool) -> Named:
        name, shape = self.rule.source, self.rule.shape
        by_block = (*shape[:-1], shape[-1] // _BLOCK)
        codes = source.take_raw(f"{name}_blocks", (*by_block, _CODE_BYTES))
        scales = source.take_raw(f"{name}_scales", by_block)
        if shape[-1] % _BLOCK or {codes.type, scales.type} != {TensorType.I8}:
            cause = f"this weight is not stored as MXFP4's bytes, in whole blocks of {_BLOCK}"
            raise FormatError.of("wrong-shape", source.prefix + name, cause)
        return self.rule.forward(Pool({name: Blocks(TensorType.MXFP4, shape, codes, scales)}))

    def backward(self, target: Pool) -> Named:
        for name, tensor in self.rule.backward(target):
            by_block = (*tensor.shape[:-1], tensor.columns // _BLOCK)
            codes = _Codes(TensorType.I8, (*tensor.shape[:-1], tensor.columns // 2), tensor)
            yield f"{name}_blocks", views.reshape(codes, (*by_block, _CODE_BYTES))
            yield f"{name}_scales", _Scales(TensorType.I8, by_block, tensor)


@dataclass(frozen=True)
class Blocks(Tensor):
    codes: Tensor
    scales: Tensor

    def rows(self, start: int, stop: int) -> Bytes:
        count = self.scales.columns
        codes = self.codes.rows(start * count, stop * count)
        # A byte from each half of the block makes two of ggml's, which are built as one word.
        first, second = (half.astype("<u2") for half in np.split(codes, 2, axis=1))
        pairs = (first & 0x0F) | (second & 0x0F) << 4 | (first & 0xF0) << 4 | (second & 0xF0) << 8
        blocks = np.concatenate([self.scales.rows(start, stop).reshape(-1, 1), pairs.view(np.uint8)], axis=1)
        return blocks.reshape(stop - start, -1)


@dataclass(frozen=True)
class _Scales(Tensor):
    blocks: Tensor

    def rows(self, start: int, stop: int) -> Bytes:
        return np.ascontiguousarray(self.blocks.rows(start, stop)[:, :: 1 + _CODE_BYTES])


@dataclass(frozen=True)
class _Codes(Tensor):
    blocks: Tensor

    def rows(self, start: int, stop: int) -> Bytes:
        packed = self.blocks.rows(start, stop).reshape(-1, 1 + _CODE_BYTES)[:, 1:]
        codes = np.concatenate([packed & 0x0F, packed >> 4], axis=1)
        return np.asarray(codes[:, ::2] | codes[:, 1::2] << 4, np.uint8).reshape(stop - start, -1)
