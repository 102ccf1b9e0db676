"""compressed-tensors, as llm-compressor writes it: packed integers, 8-bit integers or FP8, beside their scales.

The config gives layers their schemes by the names of PyTorch classes, which a checkpoint does not record. Here each
weight has the scheme that its shapes fit.
"""

from dataclasses import dataclass
from typing import Any, Self

from ...formats import views
from ...formats.tensors import Tensor
from ...quant.errors import UnsupportedError
from ..mapping.config import checked
from .codes import FLOAT8, dtype_of, packed, word_count
from .parts import REMEDY, Parts, Settings, require, sizes, stems
from .scaled import Block, Scaling

_FORMATS = ("pack-quantized", "int-quantized", "float-quantized", "naive-quantized")
_BYTES = ("I8", *FLOAT8)


@dataclass(frozen=True)
class _Scheme:
    bits: int
    is_float: bool
    symmetric: bool
    block: Block | None

    @classmethod
    def read(cls, weights: Settings) -> Self:
        require(weights, "type", ("int", "float"), "int")
        is_float = str(weights.get("type")).lower() == "float"
        require(weights, "num_bits", (8,) if is_float else range(1, 9), 8)
        require(weights, "strategy", (None, "tensor", "channel", "group", "block"))
        block = None
        if (structure := weights.get("block_structure")) is not None:
            block = Block(*sizes(structure, "block_structure", 2))
        elif weights.get("group_size") not in (None, -1):
            block = Block(1, *sizes([weights["group_size"]], "group_size", 1))
        return cls(int(weights.get("num_bits") or 8), is_float, bool(weights.get("symmetric", True)), block)


def _section(settings: Settings, key: str) -> dict[str, Any]:
    return dict(checked(key, settings.get(key) or {}, dict))


@dataclass(frozen=True)
class CompressedTensors:
    schemes: frozenset[_Scheme]

    @classmethod
    def read(cls, settings: Settings) -> Self:
        require(settings, "format", (*_FORMATS, "mixed-precision"))
        require(_section(settings, "sparsity_config"), "format", ("dense",), "dense")
        if settings.get("transform_config"):
            raise UnsupportedError(f"quantization_config: a transform_config rotates the weights; {REMEDY}")
        named = _section(settings, "config_groups")
        groups = [_section(named, name) for name in named]
        for group in groups:
            require(group, "format", (None, *_FORMATS))
        return cls(frozenset(_Scheme.read(weights) for group in groups if (weights := _section(group, "weights"))))

    def decode(self, tensors: dict[str, Tensor]) -> None:
        for parts in stems(tensors, "_packed"):
            codes, bits = self._unpack(parts)
            tensors[parts.stem] = self._scale(parts, codes, [s for s in self._integers if s.bits == bits], bits)
        for parts in stems(tensors, "_scale"):
            if "" in parts and dtype_of(tensors[parts.stem]) in _BYTES:
                codes = parts.take("", _BYTES, rank=2)
                schemes = [s for s in self.schemes if s.is_float == (dtype_of(codes) in FLOAT8)]
                tensors[parts.stem] = self._scale(parts, codes, schemes, 8)

    @property
    def _integers(self) -> list[_Scheme]:
        return [scheme for scheme in self.schemes if not scheme.is_float]

    def _unpack(self, parts: Parts) -> tuple[Tensor, int]:
        words = parts.take("_packed", ("I32",), rank=2)
        *outer, columns = parts.take("_shape", ("I64", "I32"), (len(words.shape),)).numpy().tolist()
        fitting = {s.bits for s in self._integers if words.shape == (*outer, word_count(columns, s.bits))}
        if len(fitting) != 1:
            raise parts.error("_packed", f"of shape {words.shape} does not hold {(*outer, columns)} in the stated bits")
        (bits,) = fitting
        return packed(words, bits, columns), bits

    def _scale(self, parts: Parts, codes: Tensor, schemes: list[_Scheme], bits: int) -> Tensor:
        if not schemes:
            raise parts.error("", f"is stored as {dtype_of(codes)}, which no scheme in the config gives")
        scales, block = parts.take_scales("_scale", codes.shape, [s.block for s in schemes if s.block])
        has_zeros = "_zero_point" in parts or not any(scheme.symmetric for scheme in schemes)
        zeros = _take_zeros(parts, scales, bits) if has_zeros else None
        groups = parts.take_groups("_g_idx", codes.columns, scales.columns, block.width) if "_g_idx" in parts else None
        return Scaling(codes, scales, block, zeros, groups).tensor(nibbles=bits == 4)


def _take_zeros(parts: Parts, scales: Tensor, bits: int) -> Tensor:
    zeros = parts.take("_zero_point", ("I32", *_BYTES))
    *outer, height, width = scales.shape
    if dtype_of(zeros) != "I32" and zeros.size == scales.size:
        return views.reshape(zeros, scales.shape)
    # Zero points are packed down the columns.
    if (dtype_of(zeros), zeros.shape) != ("I32", (*outer, word_count(height, bits), width)):
        raise parts.error("_zero_point", f"of shape {zeros.shape} does not fit its scales")
    return views.swapaxes(packed(views.swapaxes(zeros, -2, -1), bits, height), -2, -1)
