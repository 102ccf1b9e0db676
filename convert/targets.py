"""What each output format asks of a model: the types of its tensors, and the metadata that records them."""

from collections.abc import Callable
from dataclasses import dataclass

from ..formats.metadata import Metadata
from ..formats.model import Model
from ..quant.mixes import Mix
from .selection import Choice, Recipe, choose_types

_QUANTIZATION_VERSION = 2


@dataclass(frozen=True)
class Target:
    default_type: str
    choose_types: Callable[[Model, Recipe], dict[str, Choice]]
    """Refuses a mix that the format's runtime cannot load."""
    stamp: Callable[[Mix], Metadata]


def _stamp_gguf(mix: Mix) -> Metadata:
    return {"general.quantization_version": _QUANTIZATION_VERSION, "general.file_type": mix.id}


TARGETS = {
    "gguf": Target("Q4_K_M", choose_types, _stamp_gguf),
}
