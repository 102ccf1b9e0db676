"""Convert, quantize and inspect GGUF models. The names exported here are the public interface."""

from .arrays import dequantize_array, quantize_array
from .conversion import convert_model
from .models import OpenModel, TensorInfo, open_model
from .quant.errors import (
    FormatError,
    GGUFSmithError,
    GGUFSmithWarning,
    OptionError,
    TransferError,
    UnsupportedError,
    WeightError,
)
from .quantization import quantize_model
from .results import Output, Result, TensorChoice
from .system import SystemInfo, info

__all__ = [
    "FormatError",
    "GGUFSmithError",
    "GGUFSmithWarning",
    "OpenModel",
    "OptionError",
    "Output",
    "Result",
    "SystemInfo",
    "TensorChoice",
    "TensorInfo",
    "TransferError",
    "UnsupportedError",
    "WeightError",
    "convert_model",
    "dequantize_array",
    "info",
    "open_model",
    "quantize_array",
    "quantize_model",
]
