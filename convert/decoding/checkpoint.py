"""A checkpoint as families see it: every weight under its plain name, however it was quantized."""

import re
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from functools import cached_property
from typing import Any, Protocol

from ...formats import views
from ...formats.checkpoint import Checkpoint
from ...formats.tensors import Foreign, Tensor
from ...formats.text import read_json
from ...quant.errors import FormatError, UnsupportedError, warn
from ..family import text_config
from ..mapping.config import checked
from ..mlx import refuse_mlx
from . import modelopt, unsloth
from .bitsandbytes import QUANT_STATES, BitsAndBytes
from .compressed_tensors import CompressedTensors
from .float8 import Float8
from .gptq import Awq, Gptq
from .keys import REMEDY, QuantizationConfig, require_known


class Method(Protocol):
    def decode(self, tensors: dict[str, Tensor]) -> None:
        """Replaces the parts of each quantized weight by the weight."""


def _read_mxfp4(settings: QuantizationConfig) -> None:
    """gpt-oss's experts are in a ggml type, which the family repacks."""
    require_known(settings, "")


_METHODS: dict[str, Callable[[QuantizationConfig], Method | None]] = {
    "fp8": Float8.read,
    "fbgemm_fp8": Float8.read,
    "mxfp8": Float8.read,
    "gptq": Gptq.read,
    "awq": Awq.read,
    "compressed-tensors": CompressedTensors.read,
    "modelopt": modelopt.ModelOpt.read,
    "bitsandbytes": BitsAndBytes.read,
    "mxfp4": _read_mxfp4,
}
_QUANTIZED = (".qweight", ".weight_packed", ".weight_scale_2", ".SCB", *QUANT_STATES)
# How another runtime should quantize activations and the KV cache. The weights do not depend on it.
_ACTIVATION_SCALES = re.compile(
    r"[._](input|output|activation)_((global_)?scale|zero_point)$|\.(q|k|v|kv|prob)_(scale|zero_point)$"
    r"|\.qscale_act$"
)
_CONV1D = re.compile(r"\.(c_attn|c_proj|c_fc)\.weight$")


def is_transposed(config: Mapping[str, Any], name: str) -> bool:
    """Whether a matrix is stored as (inputs, outputs), as those of GPT-2's Conv1D layers are."""
    return config.get("model_type") == "gpt2" and bool(_CONV1D.search(name))


@dataclass(frozen=True)
class DecodedCheckpoint(Checkpoint):
    @cached_property
    def tensors(self) -> dict[str, Tensor]:
        # The method is read first, so that an unknown one is refused before any download.
        settings = self._settings()
        method = self._method(settings) if settings else None
        refuse_mlx(self)
        tensors = dict(self.stored)
        if method is not None:
            method.decode(tensors)
            tensors = {name: tensor for name, tensor in tensors.items() if not _ACTIVATION_SCALES.search(name)}
        if isinstance(method, Gptq | Awq | BitsAndBytes):
            for name, tensor in tensors.items():
                if tensor is not self.stored.get(name) and is_transposed(self.config, name):
                    tensors[name] = views.swapaxes(tensor, 0, 1)
        if left := [name for name in tensors if name.endswith(_QUANTIZED)]:
            raise FormatError.of(
                "bad-config",
                left[0],
                "this tensor is quantized, but config.json has no quantization_config that says how",
                "use the config.json that was saved with these weights",
            )
        if settings and tensors == self.stored and not any(isinstance(t, Foreign) for t in tensors.values()):
            warn(
                "option-ignored",
                self.repository.name,
                f"its config says that it is quantized by {_method_name(settings)}, but its weights are plain floats, "
                "as after a merge, so they are converted as they are",
                "remove quantization_config from config.json",
            )
        return unsloth.restacked(tensors, self)

    def _method(self, settings: QuantizationConfig) -> Method | None:
        if (name := _method_name(settings)) not in _METHODS:
            raise UnsupportedError.of(
                "unsupported-quantization",
                self.repository.name,
                f"weights quantized by {name!r:.60} cannot be decoded, only those by {', '.join(_METHODS)}",
                f"{REMEDY}, or remove the config's quantization settings if these are floats",
            )
        return _METHODS[name](settings)

    def _settings(self) -> QuantizationConfig:
        if not (self.folder / "config.json").exists():
            return {}
        for key in ("quantization_config", "compression_config", "quantization"):
            if stated := self.config.get(key) or text_config(self.config).get(key):
                return dict(checked(key, stated, dict))
        if (apart := self.folder / modelopt.FILENAME).exists():
            return {"quant_method": "modelopt"} | read_json(apart)
        # AutoGPTQ kept its settings apart, before transformers knew them.
        apart = self.folder / "quantize_config.json"
        return {"method": "gptq"} | read_json(apart) if apart.exists() else {}


def _method_name(settings: QuantizationConfig) -> str:
    if name := str(settings.get("quant_method") or settings.get("method") or "").lower():
        return "modelopt" if name.startswith("modelopt_") else name
    if settings.keys() & {"load_in_8bit", "load_in_4bit"}:
        return "bitsandbytes"
    if settings.keys() & {"quant_algo", "producer"}:
        return "modelopt"
    return "MLX" if settings.keys() >= {"bits", "group_size"} else "an unnamed method"
