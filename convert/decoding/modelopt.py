"""NVIDIA ModelOpt's export: each weight keeps its name, as FP8, 8-bit integers or pairs of 4-bit floats in bytes.

The config names an algorithm for all layers or for each. The types and shapes of a weight's parts tell the same.
"""

from dataclasses import dataclass
from typing import Self

from ...formats import views
from ...formats.tensors import Tensor
from .codes import FLOAT8, dtype_of
from .float4 import take_float4
from .keys import QuantizationConfig, require, require_known, section, sections, sizes
from .parts import SCALE_DTYPES, Parts
from .scaled import Block, Scaling

FILENAME = "hf_quant_config.json"

_FLOAT8 = ("fp8", "fp8_per_channel_per_token", "fp8_pb_wo", "mxfp8")
_FLOAT4 = ("nvfp4", "w4a16_nvfp4", "nvfp4_awq", "w4a8_nvfp4_fp8", "mxfp4", "w4a16_mxfp4", "w4a8_mxfp4_fp8")
_INT8 = ("w8a16", "w8a8_sq_per_channel")
# config_groups says again what quant_algo does, in compressed-tensors' terms.
_KEYS = "quant_algo | group_size | has_zero_point | pre_quant_scale | quantized_layers | config_groups | quantization"
_USUAL_BLOCK = 128
_KV_CACHE_BIASES = (".k_proj.k_bias", ".v_proj.v_bias")


@dataclass(frozen=True)
class ModelOpt:
    blocks: frozenset[Block]
    """Of the FP8 weights that have a scale for each."""

    @classmethod
    def read(cls, settings: QuantizationConfig) -> Self:
        settings = {**settings, **section(settings, "quantization")}
        blocks = set()
        for layer in (settings, *sections(settings, "quantized_layers")):
            # With no algorithm, only the KV cache is quantized.
            require(layer, "quant_algo", (*_FLOAT8, *_FLOAT4, *_INT8, "mixed_precision", None))
            require(layer, "has_zero_point", (False,), False)
            require_known(layer, _KEYS)
            if (algorithm := str(layer.get("quant_algo")).lower()) == "mxfp8":
                blocks.add(Block(1, 32))
            elif algorithm == "fp8_pb_wo":
                blocks.add(Block(*sizes([layer.get("group_size") or _USUAL_BLOCK], "group_size", 1) * 2))
        return cls(frozenset(blocks))

    def decode(self, tensors: dict[str, Tensor]) -> None:
        for name in list(tensors):
            if name.endswith(_KV_CACHE_BIASES):
                del tensors[name]
            elif name in tensors and "_scale" not in name and dtype_of(tensors[name]) in ("U8", "I8", *FLOAT8):
                tensors[name] = _fold_pre_quant_scale(tensors, name, self._weight(Parts(tensors, name)))

    def _weight(self, parts: Parts) -> Tensor:
        # A stack of experts is a parameter with a name of its own.
        scale = "_scale" if parts.stem.endswith(".weight") else "_weight_scale"
        if dtype_of(parts.tensors[parts.stem]) == "U8":
            return take_float4(parts, "", scale, f"{scale}_2", divide=False)
        codes = parts.take("", ("I8", *FLOAT8), rank=2)
        scale += "_inv" if f"{scale}_inv" in parts else ""
        # Scales by block may have axes of length one between their own.
        if (stored := parts.tensors.get(parts.stem + scale)) and stored.shape[1::2] == (1, 1):
            parts.tensors[parts.stem + scale] = views.reshape(stored, stored.shape[::2])
        return Scaling(codes, *parts.take_scales(scale, codes.shape, self.blocks)).tensor()


def _fold_pre_quant_scale(tensors: dict[str, Tensor], name: str, weight: Tensor) -> Tensor:
    """AWQ and SmoothQuant multiply each input by a factor, which is the same as multiplying its column."""
    module = Parts(tensors, name.removesuffix("weight"))
    if "pre_quant_scale" not in module or len(weight.shape) != 2:
        return weight
    factors = module.take("pre_quant_scale", SCALE_DTYPES, (weight.columns,))
    return Scaling(weight, views.reshape(factors, (1, weight.columns)), Block(weight.row_count, 1)).tensor()
