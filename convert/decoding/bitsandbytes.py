"""bitsandbytes: QLoRA's NF4 and FP4, and LLM.int8().

A 4-bit weight is one flat run of codes, the first in a byte's high half, whose blocks take no notice of rows:

    weight = quant_map[code] * absmax[block]
    absmax = nested_quant_map[stored absmax] * nested_absmax[block of blocks] + nested_offset     (double quantization)

The weight is then rounded to the type that it had before, as the model saw it in training. That type, its shape and
the block sizes are JSON, in a tensor of bytes.
"""

import math
from contextlib import suppress
from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np

from ...formats import views
from ...formats.safetensors import is_shape
from ...formats.sources import Bytes
from ...formats.tensors import Floats, Shape, Tensor
from ...formats.text import parse_json
from ...quant import codec
from ...quant.errors import UnsupportedError, WeightError
from ...quant.types import TensorType
from .float4 import look_up_pairs
from .keys import REMEDY, QuantizationConfig, require, require_known
from .parts import SCALE_DTYPES, Parts, stems
from .scaled import Block, Scaling

QUANT_STATES = (".quant_state.bitsandbytes__nf4", ".quant_state.bitsandbytes__fp4")

# Each weight's own state says how it is stored.
_KEYS = r"""_?load_in_[48]bit | bnb_4bit_(quant_type|use_double_quant|compute_dtype|quant_storage)
            | llm_int8_(threshold|skip_modules|enable_fp32_cpu_offload|has_fp16_weight)"""
_STATE_KEYS = r"quant_type | shape | (nested_)?(blocksize|dtype) | nested_offset"
_MAX_STATE_BYTES = 4096
_BLOCK_SIZES = tuple(1 << power for power in range(5, 13))
_ROUNDED = {"float16": TensorType.F16, "bfloat16": TensorType.BF16}


@dataclass(frozen=True)
class BitsAndBytes:
    @classmethod
    def read(cls, settings: QuantizationConfig) -> Self:
        require(settings, "bnb_4bit_quant_type", ("nf4", "fp4"), "fp4")
        require_known(settings, _KEYS)
        return cls()

    def decode(self, tensors: dict[str, Tensor]) -> None:
        for suffix in QUANT_STATES:
            for parts in stems(tensors, suffix):
                tensors[parts.stem] = _take_four_bits(parts, suffix)
        for parts in stems(tensors, "SCB"):
            tensors[parts.stem + "weight"] = _take_eight_bits(parts)


def _take_eight_bits(parts: Parts) -> Tensor:
    if "weight_format" in parts and parts.take("weight_format", ("U8",), ()).rows(0, 1).any():
        raise UnsupportedError.of(
            "unsupported-quantization",
            parts.stem + "weight",
            "this weight is stored in tiles for one kind of GPU",
            REMEDY,
        )
    codes = parts.take("weight", ("I8",), rank=2)
    absmax = views.reshape(parts.take("SCB", SCALE_DTYPES, codes.shape[:-1]), (*codes.shape[:-1], 1))
    return views.apply(Scaling(codes, absmax, Block(1, codes.columns)).tensor(), "multiply", 1 / 127)


def _take_four_bits(parts: Parts, suffix: str) -> Tensor:
    state = _take_state(parts, suffix)
    shape, block = tuple(state["shape"]), state["blocksize"]
    # For FSDP the same bytes are stored as floats.
    packed = parts.take("", ("U8", "I8", *SCALE_DTYPES))
    if packed.nbytes != -(-math.prod(shape) // 2):
        raise parts.error("wrong-shape", "", f"has {packed.nbytes:,} bytes, which do not hold the shape {shape}")
    count = -(-math.prod(shape) // block)
    if "nested_blocksize" in state:
        indices = parts.take(".absmax", ("U8",), (count,))
        nested = _take_blockwise(parts, ".nested_", (count, 1), indices, 8, state["nested_blocksize"], None)
        absmax = views.apply(nested, "add", state["nested_offset"])
    else:
        absmax = parts.take(".absmax", SCALE_DTYPES, (count,))
    weight = _take_blockwise(parts, ".", shape, packed, 4, block, absmax)
    return replace(weight, precision=_ROUNDED.get(str(state.get("dtype"))))


def _take_state(parts: Parts, suffix: str) -> dict[str, Any]:
    stored = parts.take(suffix, ("U8",))
    if stored.size > _MAX_STATE_BYTES:
        raise parts.error("damaged-file", suffix, f"has more than {_MAX_STATE_BYTES} bytes")
    state = parse_json(stored.rows(0, stored.row_count).tobytes(), parts.stem + suffix)
    require_known(state, _STATE_KEYS)
    shape, offset = state.get("shape"), state.get("nested_offset")
    blocks = [state.get("blocksize"), *([state["nested_blocksize"]] if "nested_blocksize" in state else [])]
    if not (isinstance(shape, list) and len(shape) >= 2 and is_shape(shape)):
        raise parts.error("damaged-file", suffix, "gives no shape of a matrix")
    if not all(type(block) is int and block in _BLOCK_SIZES for block in blocks):
        raise parts.error("damaged-file", suffix, f"gives no block size from {_BLOCK_SIZES[0]} to {_BLOCK_SIZES[-1]}")
    if "nested_blocksize" in state and not (isinstance(offset, int | float) and abs(offset) < 1e38):
        raise parts.error("damaged-file", suffix, "gives no nested_offset")
    return state


def _take_blockwise(
    parts: Parts, prefix: str, shape: Shape, codes: Tensor, bits: int, block: int, absmax: Tensor | None
) -> "_Blockwise":
    table = parts.take(f"{prefix}quant_map", SCALE_DTYPES, (1 << bits,))
    absmax = absmax or parts.take(f"{prefix}absmax", SCALE_DTYPES, (-(-math.prod(shape) // block),))
    return _Blockwise(TensorType.F32, shape, _column(codes), table, _column(absmax), block)


def _column(tensor: Tensor) -> Tensor:
    """With an element in each row, any range of elements can be read."""
    return views.reshape(tensor, (tensor.size, 1))


@dataclass(frozen=True)
class _Blockwise(Tensor):
    codes: Tensor
    table: Tensor
    """Of 16 values, or of 256."""
    absmax: Tensor
    block: int
    precision: TensorType | None = None
    """The 16-bit type to which the values are rounded."""

    def rows(self, start: int, stop: int) -> Bytes:
        low, high = start * self.columns, stop * self.columns
        first, last = low // self.block, -(-high // self.block)
        numbers = self._numbers(first * self.block, min(last * self.block, self.size))
        if short := -len(numbers) % self.block:
            numbers = np.pad(numbers, (0, short))
        blocks = numbers.reshape(-1, self.block)
        # An overflow is left for the encoder to report, which knows the tensor and row.
        with np.errstate(all="ignore"):
            blocks *= self.absmax.values(first, last)
        values = numbers[low % self.block :][: high - low].reshape(stop - start, -1)
        if self.precision:
            with suppress(WeightError):
                values = codec.decode(codec.encode(values, self.precision), self.precision)
        return values.view(np.uint8)

    def _numbers(self, low: int, high: int) -> Floats:
        table: Floats = self.table.values(0, 1)[0]
        if len(table) == 256:
            return table.take(self.codes.rows(low, high).ravel())
        step = 2 * self.codes.row_bytes
        return look_up_pairs(table, self.codes.rows(low // step, -(-high // step)).ravel(), high_first=True)
