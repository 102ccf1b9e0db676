"""A checkpoint as families see it: every weight under its plain name, however it was quantized."""

import re
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from functools import cached_property
from typing import Any, Protocol

from ...formats import views
from ...formats.checkpoint import Checkpoint
from ...formats.tensors import Tensor
from ...formats.text import read_json
from ...quant.errors import FormatError, UnsupportedError
from ..family import text_config
from ..mapping.config import checked
from .compressed_tensors import CompressedTensors
from .float8 import Float8
from .gptq import Awq, Gptq
from .parts import REMEDY, Settings


class Method(Protocol):
    def decode(self, tensors: dict[str, Tensor]) -> None:
        """Replaces the parts of each quantized weight by the weight."""


_METHODS: dict[str, Callable[[Settings], Method | None]] = {
    "fp8": Float8.read,
    "fbgemm_fp8": Float8.read,
    "gptq": Gptq.read,
    "awq": Awq.read,
    "compressed-tensors": CompressedTensors.read,
    "mxfp4": lambda _: None,  # a ggml type, which the family repacks
}
# How another runtime should round activations and its cache. The weights do not depend on it.
_ACTIVATION_SCALES = re.compile(
    r"[._](input|output|activation)_(scale|zero_point)$|\.(q|k|v|kv|prob)_(scale|zero_point)$"
)
_CONV1D = re.compile(r"\.(c_attn|c_proj|c_fc)\.weight$")


def is_transposed(config: Mapping[str, Any], name: str) -> bool:
    """Whether a matrix has an input in each row, as GPT-2's do."""
    return config.get("model_type") == "gpt2" and bool(_CONV1D.search(name))


@dataclass(frozen=True)
class DecodedCheckpoint(Checkpoint):
    @cached_property
    def tensors(self) -> dict[str, Tensor]:
        # The method is read first, so that an unknown one is refused before any download.
        method = self._method()
        tensors = dict(self.stored)
        if method is not None:
            method.decode(tensors)
            tensors = {name: tensor for name, tensor in tensors.items() if not _ACTIVATION_SCALES.search(name)}
        if isinstance(method, Gptq | Awq):
            for name in tensors.keys() - self.stored.keys():
                if is_transposed(self.config, name):
                    tensors[name] = views.swapaxes(tensors[name], 0, 1)
        if left := [name for name in tensors if name.endswith((".qweight", ".weight_packed"))]:
            raise FormatError(f"{left[0]!r} is quantized, but config.json has no quantization_config that says how")
        return tensors

    def _method(self) -> Method | None:
        if not (settings := self._settings()):
            return None
        name = str(settings.get("quant_method") or _unnamed_method(settings)).lower()
        if name not in _METHODS:
            kind = settings.get("quant_algo") or settings.get("bnb_4bit_quant_type")
            stated = f"{name!r:.60}" + (f" ({kind!r:.60})" if kind else "")
            raise UnsupportedError(
                f"{self.repository.name}: weights quantized by {stated} cannot be decoded, "
                f"only those by {', '.join(_METHODS)}; {REMEDY}"
            )
        return _METHODS[name](settings)

    def _settings(self) -> Settings:
        if not (self.folder / "config.json").exists():
            return {}
        for key in ("quantization_config", "compression_config", "quantization"):
            if stated := self.config.get(key) or text_config(self.config).get(key):
                return dict(checked(key, stated, dict))
        # AutoGPTQ kept its settings apart, before transformers knew them.
        apart = self.folder / "quantize_config.json"
        return {"quant_method": "gptq"} | read_json(apart) if apart.exists() else {}


def _unnamed_method(settings: Settings) -> str:
    if "load_in_8bit" in settings:
        return "bitsandbytes"
    return "mlx" if settings.keys() >= {"bits", "group_size"} else "an unnamed method"
