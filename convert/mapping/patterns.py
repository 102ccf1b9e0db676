"""Models whose layers are of two kinds. llama.cpp mostly knows only the pattern in which every nth is full."""

from collections.abc import Sequence

import numpy as np

from ...formats.metadata import Metadata, Value
from .config import invalid, unsupported
from .header import Header, Settings

FULL = "full_attention"
SLIDING = "sliding_attention"
LINEAR = "linear_attention"


def every(period: int, layers: int, other: str) -> list[str]:
    return [other if (number + 1) % period else FULL for number in range(layers)]


def checked_types(stated: Sequence[str], layers: int, other: str) -> list[str]:
    if len(stated) != layers or not set(stated) <= {FULL, other}:
        raise invalid(f"layer_types must say {FULL!r} or {other!r} for each of {layers} layers")
    return list(stated)


def period_of(stated: Sequence[str] | None, usual: int, layers: int, other: str) -> int:
    if stated is None:
        return usual
    types = checked_types(stated, layers, other)
    for period in (usual, [*types, FULL].index(FULL) + 1):
        if types == every(period, layers, other):
            return period
    raise unsupported("layer_types is irregular", "llama.cpp needs every nth layer to be full")


def by_layer(numbers: Sequence[int]) -> Value:
    return numbers[0] if len(set(numbers)) == 1 else np.array(numbers, np.uint32)


def window_metadata(window: int | None, period: int) -> Metadata:
    if not window or period == 1:
        raise unsupported("no layer has a sliding_window", "llama.cpp needs one in this architecture")
    return {"attention.sliding_window": window, "attention.sliding_window_pattern": period}


def restore_window(file: Header, usual: int, window: int | None = None) -> Settings:
    period = file.count("attention.sliding_window_pattern", usual)
    window = file.count("attention.sliding_window", window)
    types = every(period if window else 1, file.layers, SLIDING)
    return {"sliding_window": window or file.count("context_length"), "layer_types": types}


def listed_windows(window: int | None, kinds: Sequence[str]) -> Metadata:
    """For the architectures in which llama.cpp takes any pattern, as a flag for each layer."""
    if not window:
        raise unsupported("there is no sliding_window", "llama.cpp needs one for these layers")
    return {"attention.sliding_window": window, "attention.sliding_window_pattern": np.array(kinds) == SLIDING}


def restore_listed(file: Header, usual: int | None = None) -> Settings:
    """`usual` is the period that llama.cpp takes where a file states no pattern."""
    if not (window := file.count("attention.sliding_window", 0)):
        return {"layer_types": [FULL] * file.layers}
    if not isinstance(file.value("attention.sliding_window_pattern", usual), list):
        return restore_window(file, usual or 1)
    kinds = [SLIDING if flag else FULL for flag in file.by_layer("attention.sliding_window_pattern")]
    return {"sliding_window": window, "layer_types": kinds}
