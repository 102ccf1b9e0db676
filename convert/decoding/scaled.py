"""The formula that all these formats share: weight = scale * (code - zero), with a scale and zero for each block."""

import math
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from ...formats.located import ByteScales, Indices, Located
from ...formats.slabs import slabs
from ...formats.sources import Bytes
from ...formats.tensors import Floats, Foreign, Tensor, constant
from ...quant import codec
from ...quant.trained import pack_q4_0
from ...quant.types import TensorType
from .codes import float8_table

_SLAB_VALUES = 1 << 17
_Q4_0 = TensorType.Q4_0


class Block(NamedTuple):
    height: int
    width: int


@dataclass(frozen=True)
class Scaling:
    """`scales` and `zeros` have an element for each block of `codes`. Blocks at the edges may be partial."""

    codes: Tensor
    scales: Tensor
    block: Block
    zeros: Tensor | None = None
    groups: Tensor | None = None
    """The block of each column, under act-order (g_idx)."""
    batch: int = 0
    divide: bool = False
    """The scales are divisors."""

    def tensor(self, *, nibbles: bool = False) -> Tensor:
        """`nibbles` says that the codes lie in -8..7. Such weights are Q4_0 already, if their scales fit its own."""
        is_q4_0 = (
            nibbles
            and self.zeros is None
            and self.groups is None
            and self.scales.type in (TensorType.F16, TensorType.BF16)
            and _Q4_0.holds(self.block.width)
            and _Q4_0.holds(self.codes.columns)
        )
        return _Repacked(_Q4_0, self.codes.shape, self) if is_q4_0 else _Decoded(TensorType.F32, self.codes.shape, self)

    def for_rows(self, factors: Tensor, start: int, stop: int) -> Floats:
        """The scales or zeros, with a row for each row of codes."""
        spanned, wanted = self._spanned(factors, np.arange(start, stop))
        return spanned.take(wanted, axis=0)

    def byte_scales(self, rows: Indices) -> ByteScales | None:
        """For 8-bit floats with nothing but scales, which a kernel decodes."""
        if not isinstance(self.codes, Foreign) or self.zeros or self.groups:
            return None
        scales, wanted = self._spanned(self.scales, rows)
        run = self.codes.columns if scales.shape[1] == 1 else self.block.width
        scales = np.ascontiguousarray(scales[:, : -(-self.codes.columns // run)])
        return ByteScales(float8_table(self.codes.dtype), run, self.divide, scales, wanted)

    def _spanned(self, factors: Tensor, rows: Indices) -> tuple[Floats, Indices]:
        """The rows of `factors` among which those for these rows of codes lie, and which of them each takes."""
        matrices, within = np.divmod(rows, math.prod(self.codes.shape[-2:-1]))
        wanted = matrices * math.prod(factors.shape[-2:-1]) + within // self.block.height
        first = int(wanted.min())
        return _numbers(factors, factors.rows(first, int(wanted.max()) + 1)), wanted - first


def as_floats(tensor: Tensor) -> Tensor:
    """8-bit floats as numbers, which a view of their bytes would no longer be."""
    return Scaling(tensor, constant(np.ones((*tensor.shape[:-2], 1, 1))), Block(*tensor.shape[-2:])).tensor()


def _numbers(tensor: Tensor, rows: Bytes) -> Floats:
    if isinstance(tensor, Foreign):
        return float8_table(tensor.dtype).take(rows)
    return rows.view(np.int8).astype(np.float32) if tensor.type is TensorType.I8 else codec.decode(rows, tensor.type)


@dataclass(frozen=True)
class _Decoded(Tensor):
    scaling: Scaling

    @property
    def batch(self) -> int:
        return self.scaling.batch

    def rows(self, start: int, stop: int) -> Bytes:
        s = self.scaling
        codes = s.codes.rows(start, stop)
        values = np.empty((len(codes), self.columns), np.float32)
        if scaled := s.byte_scales(np.arange(start, stop, dtype=np.int64)):
            scaled.decoder(self.columns)(codes, values)
            return values.view(np.uint8)
        scales = s.for_rows(s.scales, start, stop)
        zeros = s.for_rows(s.zeros, start, stop) if s.zeros else None
        groups = s.groups.numpy().astype(np.intp) if s.groups else None
        apply = np.divide if s.divide else np.multiply
        # An overflow is left for the encoder to report, which knows the tensor and row.
        with np.errstate(all="ignore"):
            for piece in (slab.rows for slab in slabs(len(codes), self.columns, _SLAB_VALUES)):
                numbers = _numbers(s.codes, codes[piece])
                if zeros is not None:
                    numbers -= self._spread(zeros[piece], groups)
                apply(numbers, self._spread(scales[piece], groups), out=values[piece])
        return values.view(np.uint8)

    def locate(self, rows: Indices) -> Located | None:
        if (found := self.scaling.codes.locate(rows)) and (scaled := self.scaling.byte_scales(rows)):
            return found._replace(scaled=scaled)
        return None

    def _spread(self, factors: Floats, groups: NDArray[Any] | None) -> Floats:
        if groups is not None:
            return factors.take(groups, axis=1)
        return factors if factors.shape[1] == 1 else factors.repeat(self.scaling.block.width, axis=1)[:, : self.columns]


@dataclass(frozen=True)
class _Repacked(_Decoded):
    def rows(self, start: int, stop: int) -> Bytes:
        s = self.scaling
        scales = s.for_rows(s.scales, start, stop).repeat(s.block.width // _Q4_0.block_size, axis=1)
        codes = s.codes.rows(start, stop).view(np.int8).reshape(-1, _Q4_0.block_size)
        return pack_q4_0(scales[:, : self.columns // _Q4_0.block_size].ravel(), codes).reshape(stop - start, -1)

    def locate(self, rows: Indices) -> None:
        return None
