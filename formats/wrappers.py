"""Strips the prefixes that torch.compile, DDP, FSDP and Lightning add to tensor names and to the model's class."""

import re
from collections.abc import Mapping
from typing import Any

from ..quant.errors import FormatError
from .tensors import Tensor

# The attribute under which each wrapper holds the module that it wraps.
_ATTRIBUTES = (
    "_orig_mod",  # torch.compile
    "module",  # DistributedDataParallel, DeepSpeed
    *("_fsdp_wrapped_module", "_fpw_module", "_orig_module"),  # FSDP, its early versions, and XLA's
    "_checkpoint_wrapped_module",  # activation checkpointing
    "_forward_module",  # Lightning
)
_WRAPPER = re.compile(rf"(?<![^.])({'|'.join(_ATTRIBUTES)})\.")
# Some versions of transformers add this prefix once more with each save, and to the vision tower too.
_REPEATED = re.compile(r"(?<![^.])language_model\.(model\.)?(?=(language_model|visual)\.)")


def unwrapped(name: str) -> str:
    """The name that a tensor or a module has in the bare model."""
    return _REPEATED.sub("", _WRAPPER.sub("", name))


def unwrapped_tensors(tensors: Mapping[str, Tensor], origin: str) -> dict[str, Tensor]:
    saved_as: dict[str, str] = {}
    for name in tensors:
        if tensors[other := saved_as.setdefault(unwrapped(name), name)] != tensors[name]:
            raise FormatError.of(
                "ambiguous-input",
                origin,
                f"{other!r:.200} and {name!r:.200} are two copies of one weight, and may differ",
                "save the model again without its training wrapper",
            )
    return {bare: tensors[name] for bare, name in saved_as.items()}


def unwrapped_config(config: Mapping[str, Any]) -> dict[str, Any]:
    """FSDP2 gives the model a class of its own making, such as FSDPLlamaForCausalLM."""
    if not isinstance(classes := config.get("architectures"), list):
        return dict(config)
    bare = [name.removeprefix("FSDP") if isinstance(name, str) else name for name in classes]
    return {**config, "architectures": bare}
