"""Reads a GGUF's settings: typed, and with llama.cpp's defaults for the keys that a producer left out."""

from collections.abc import Callable, Mapping
from typing import Any, TypeAlias, TypeVar

import numpy as np

from ...formats.gguf.keys import TOKEN_IDS, TOKENS
from ...formats.metadata import Value, plain, whole_number
from ...formats.model import Model
from ...quant.errors import FormatError
from .config import MAX_LAYERS
from .joined import parted

Settings: TypeAlias = dict[str, Any]
"""Entries of a config.json."""

T = TypeVar("T")

_DEFAULTS: dict[str, Callable[["Header"], object]] = {
    "vocab_size": lambda file: file.height("token_embd.weight"),
    "attention.head_count_kv": lambda file: file.count("attention.head_count"),
    "attention.key_length": lambda file: file.count("embedding_length") // file.count("attention.head_count"),
    "attention.value_length": lambda file: file.count("attention.key_length"),
    "expert_feed_forward_length": lambda file: file.height("ffn_up_exps.weight"),
    "expert_shared_feed_forward_length": lambda file: file.height("ffn_up_shexp.weight"),
    "expert_weights_scale": lambda _: 1.0,
    "expert_weights_norm": lambda _: False,
    "leading_dense_block_count": lambda _: 0,
    "embedding_scale": lambda _: 1.0,
    "residual_scale": lambda _: 1.0,
    "attention.scale": lambda file: file.count("attention.key_length") ** -0.5,
    "feed_forward_length": lambda file: file.height("ffn_up.weight") or file.height("ffn_up_exps.weight"),
    "attention.shared_kv_layers": lambda _: 0,
    "full_attention_interval": lambda _: 4,
}


class Header:
    """Keys are named without the architecture's prefix."""

    def __init__(self, model: Model) -> None:
        self.architecture, self.metadata = model.architecture, model.metadata
        self.tensors = parted(model.tensors)
        """Less those that were read as tables."""
        self._prefix = f"{model.architecture}."
        self.unread = {key.removeprefix(self._prefix) for key in model.metadata if key.startswith(self._prefix)}

    def value(self, key: str, default: object = None) -> Any:
        self.unread.discard(key)
        if self._prefix + key in self.metadata:
            value = plain(self.metadata[self._prefix + key])
            return shortest(value) if isinstance(value, float) else value
        if default is not None:
            return default
        if key not in _DEFAULTS:
            raise self.error(key, "missing")
        return _DEFAULTS[key](self)

    def get(self, key: str, kind: type[T], default: T | None = None) -> T:
        if type(value := self.value(key, default)) is not kind:
            raise self.error(key, f"{value!r:.40}, where one {kind.__name__} belongs")
        return value

    def count(self, key: str, default: int | None = None) -> int:
        """A positive number; or zero, if that is the default."""
        if not (0 if default == 0 else 1) <= (value := self.get(key, int, default)) < 1 << 31:
            raise self.error(key, f"{value}, which is out of range")
        return value

    def real(self, key: str, default: float | None = None) -> float:
        return self.get(key, float, default)

    @property
    def layers(self) -> int:
        """Without the multi-token prediction (MTP) layers."""
        if not 0 < (count := self.count("block_count") - self.count("nextn_predict_layers", 0)) <= MAX_LAYERS:
            raise self.error("block_count", "out of range")
        return count

    def by_layer(self, key: str) -> list[int]:
        value = self.value(key)
        values = value if isinstance(value, list) else [value] * self.layers
        if len(values) not in (self.layers, self.count("block_count")) or not all(isinstance(n, int) for n in values):
            raise self.error(key, "not a whole number for each layer")
        return values[: self.layers]

    def for_all_layers(self, key: str) -> Any:
        """One number, which a file may repeat for each layer."""
        if not isinstance(value := self.value(key), list):
            return value
        if not value or value.count(value[0]) != len(value):
            raise self.error(key, "not the same for every layer")
        return shortest(value[0]) if isinstance(value[0], float) else value[0]

    def has(self, ending: str) -> bool:
        """Whether any layer has this tensor."""
        return any(name.endswith(f".{ending}") for name in self.tensors)

    def height(self, ending: str) -> int:
        """The number of rows in the first matrix whose name ends so, or zero if there is none."""
        shapes = (tensor.shape for name, tensor in self.tensors.items() if f".{name}".endswith(f".{ending}"))
        return next((shape[-2] for shape in shapes if len(shape) > 1), 0)

    def table(self, name: str, length: int) -> list[float]:
        """Takes a vector that holds settings and not weights."""
        tensor = self.tensors.pop(name, None)
        if tensor is None or tensor.shape != (length,) or not 0 < length <= 1 << 16:
            raise FormatError.of("missing-tensor", name, f"this tensor is missing, or does not hold {length} numbers")
        return [shortest(value) for value in tensor.numpy().tolist()]

    def error(self, key: str, cause: str) -> FormatError:
        return FormatError.of(
            "bad-metadata", self._prefix + key, f"this key is {cause}", "correct it with `ggufsmith edit`"
        )


def token_settings(metadata: Mapping[str, Value]) -> Settings:
    """A GGUF's start, end and padding tokens, as config.json would state them."""
    tokens = metadata.get(TOKENS)
    count = len(tokens) if isinstance(tokens, list) else 0
    ids = {role: i for role, key in TOKEN_IDS.items() if 0 <= (i := whole_number(metadata, key, -1)) < count}
    settings: Settings = {f"{role}_token_id": ids.get(role) for role in ("bos", "eos", "pad")}
    if len(ends := list(dict.fromkeys(ids[role] for role in ("eos", "eot", "eom") if role in ids))) > 1:
        settings["eos_token_id"] = ends
    return settings


def shortest(value: float) -> float:
    """The 1e-05 that was meant by float32's 9.999999747378752e-06."""
    with np.errstate(over="ignore"):
        return float(str(np.float32(value)))
