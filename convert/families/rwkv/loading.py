"""Opens RWKV weights in whatever form they come."""

from collections.abc import Mapping
from typing import Any

from ....formats import rwkv_cpp
from ....formats.checkpoint import Checkpoint
from ....formats.containers import format_of
from ....formats.model import Model
from ....formats.sources import head
from ....quant.errors import UnsupportedError
from . import checkpoints, for_llama_cpp, for_rwkv_cpp
from .weights import Weights

ARCHITECTURES = (
    *("rwkv", "rwkv5", "rwkv6", "rwkv7"),
    *(f"{stem}ForCausalLM" for stem in ("Rwkv", "Rwkv5", "Rwkv6", "Rwkv7", "RWKV7")),
)
LONE_SUFFIXES = (".pth", ".pt")


def holds_rwkv(checkpoint: Checkpoint) -> bool:
    """Told by the weights alone."""
    if format := container_of(checkpoint):
        return format == "rwkv.cpp"
    return checkpoints.is_rwkv(checkpoint.tensors)


def container_of(checkpoint: Checkpoint) -> str | None:
    """The format of a source that is a finished model file."""
    return format_of(head(checkpoint.sources[0]))


def settings_of(checkpoint: Checkpoint) -> Mapping[str, Any]:
    """The config.json, if it is this model's. A lone file may lie beside any other model's."""
    is_lone = checkpoint.weights_file is not None and checkpoint.weights_file.endswith(LONE_SUFFIXES)
    if is_lone or not (checkpoint.folder / "config.json").exists() or container_of(checkpoint):
        return {}
    return checkpoint.config if str(checkpoint.config.get("model_type", "rwkv")) in ARCHITECTURES else {}


def from_checkpoint(checkpoint: Checkpoint) -> Weights:
    source = checkpoint.sources[0]
    if not holds_rwkv(checkpoint):
        raise UnsupportedError.of(
            "unsupported-model", source.name, "these are not the weights of RWKV 4 to 7", "give a whole RWKV checkpoint"
        )
    if container_of(checkpoint):
        return from_model(rwkv_cpp.read(source))
    return checkpoints.read(checkpoint.tensors, settings_of(checkpoint), source.name)


def from_model(model: Model) -> Weights:
    return for_rwkv_cpp.read(model) if model.format == "rwkv.cpp" else for_llama_cpp.read(model)
