"""compressed-tensors, as llm-compressor writes it: integers, FP8, NVFP4 or MXFP4, beside their scales.

The config gives layers their schemes by the names of PyTorch classes, which a checkpoint does not record. Here each
weight has the scheme that its shapes fit.
"""

from dataclasses import dataclass
from typing import Self

from ...formats import views
from ...formats.tensors import Tensor
from ...quant.errors import UnsupportedError
from .codes import FLOAT8, dtype_of, packed, word_count
from .float4 import take_float4
from .keys import REMEDY, QuantizationConfig, require, require_known, section, sections, sizes
from .parts import Parts, stems
from .scaled import Block, Scaling

_FORMATS = (
    *("dense", "pack-quantized", "int-quantized", "float-quantized", "naive-quantized"),
    *("nvfp4-pack-quantized", "mxfp4-pack-quantized", "mxfp8-quantized"),
)
_KEYS = "version | format | config_groups | sparsity_config"
_GROUP_KEYS = "targets | format | weights"
_WEIGHT_KEYS = "type | num_bits | symmetric | strategy | group_size | block_structure | actorder"
_BYTES = ("I8", *FLOAT8)


@dataclass(frozen=True)
class _Scheme:
    bits: int
    is_float: bool
    symmetric: bool
    block: Block | None
    act_order: bool

    @classmethod
    def read(cls, weights: QuantizationConfig) -> Self:
        require(weights, "type", ("int", "float"), "int")
        is_float = str(weights.get("type")).lower() == "float"
        require(weights, "num_bits", (4, 8) if is_float else range(1, 9), 8)
        require(weights, "strategy", (None, "tensor", "channel", "group", "tensor_group", "block"))
        require(weights, "actorder", (None, False, "weight", "static", True, "group", "dynamic"))
        require_known(weights, _WEIGHT_KEYS)
        if is_float and weights.get("num_bits") == 4:
            require(weights, "symmetric", (True,), True)
        block = None
        if (structure := weights.get("block_structure")) is not None:
            block = Block(*sizes(structure, "block_structure", 2))
        elif weights.get("group_size") not in (None, -1):
            block = Block(1, *sizes([weights["group_size"]], "group_size", 1))
        act_order = str(weights.get("actorder")).lower() in ("true", "group", "dynamic")
        return cls(int(weights.get("num_bits") or 8), is_float, bool(weights.get("symmetric", True)), block, act_order)


@dataclass(frozen=True)
class CompressedTensors:
    schemes: frozenset[_Scheme]

    @classmethod
    def read(cls, settings: QuantizationConfig) -> Self:
        groups = sections(settings, "config_groups")
        require(settings, "format", (*_FORMATS, "mixed-precision"), None if groups else "dense")
        require(section(settings, "sparsity_config"), "format", ("dense",), "dense")
        if settings.get("transform_config"):
            raise UnsupportedError.of(
                "unsupported-quantization", "quantization_config", "a transform_config rotates the weights", REMEDY
            )
        require_known(settings, _KEYS)
        for group in groups:
            require(group, "format", (None, *_FORMATS))
            require_known(group, _GROUP_KEYS)
        return cls(frozenset(_Scheme.read(weights) for group in groups if (weights := section(group, "weights"))))

    def decode(self, tensors: dict[str, Tensor]) -> None:
        for parts in stems(tensors, "_packed"):
            if dtype_of(tensors[f"{parts.stem}_packed"]) == "U8" and any(
                s.is_float and s.bits == 4 for s in self.schemes
            ):
                tensors[parts.stem] = take_float4(parts, "_packed", "_scale", "_global_scale", divide=True)
                continue
            codes, bits = self._unpack(parts)
            tensors[parts.stem] = self._scale(parts, codes, [s for s in self._integers if s.bits == bits], bits)
        for parts in stems(tensors, "_scale"):
            if "" in parts and dtype_of(tensors[parts.stem]) in _BYTES:
                codes = parts.take("", _BYTES, rank=2)
                schemes = [s for s in self.schemes if s.is_float == (dtype_of(codes) in FLOAT8)]
                schemes = [s for s in schemes if s.bits == 8 or not s.is_float]
                tensors[parts.stem] = self._scale(parts, codes, schemes, 8)

    @property
    def _integers(self) -> list[_Scheme]:
        return [scheme for scheme in self.schemes if not scheme.is_float]

    def _unpack(self, parts: Parts) -> tuple[Tensor, int]:
        words = parts.take("_packed", ("I32",), rank=2)
        *outer, columns = parts.take("_shape", ("I64", "I32"), (len(words.shape),)).numpy().tolist()
        fitting = {s.bits for s in self._integers if words.shape == (*outer, word_count(columns, s.bits))}
        if len(fitting) != 1:
            raise parts.error(
                "wrong-shape", "_packed", f"of shape {words.shape} does not hold {(*outer, columns)} in the stated bits"
            )
        (bits,) = fitting
        return packed(words, bits, columns), bits

    def _scale(self, parts: Parts, codes: Tensor, schemes: list[_Scheme], bits: int) -> Tensor:
        if not schemes:
            raise parts.error("wrong-shape", "", f"is stored as {dtype_of(codes)}, which no scheme in the config gives")
        scales, block = parts.take_scales("_scale", codes.shape, [s.block for s in schemes if s.block])
        if "_global_scale" in parts:
            scales = parts.rescale(scales, "_global_scale", divide=True)
        has_zeros = "_zero_point" in parts or not any(scheme.symmetric for scheme in schemes)
        zeros = _take_zeros(parts, scales, bits) if has_zeros else None
        has_g_idx = "_g_idx" in parts or all(scheme.act_order for scheme in schemes)
        groups = parts.take_g_idx("_g_idx", codes.columns, scales.columns, block.width) if has_g_idx else None
        return Scaling(codes, scales, block, zeros, groups).tensor(nibbles=bits == 4)


def _take_zeros(parts: Parts, scales: Tensor, bits: int) -> Tensor:
    zeros = parts.take("_zero_point", ("I32", *_BYTES))
    *outer, height, width = scales.shape
    if dtype_of(zeros) != "I32" and zeros.size == scales.size:
        return views.reshape(zeros, scales.shape)
    # Zero points are packed down the columns.
    if (dtype_of(zeros), zeros.shape) != ("I32", (*outer, word_count(height, bits), width)):
        raise parts.error("wrong-shape", "_zero_point", f"of shape {zeros.shape} does not fit its scales")
    return views.swapaxes(packed(views.swapaxes(zeros, -2, -1), bits, height), -2, -1)
