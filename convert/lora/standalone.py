"""An adapter as a GGUF of its own, which llama.cpp applies with `--lora`."""

import re

from ...formats import views
from ...formats.metadata import Metadata
from ...formats.model import Model
from ...formats.slabs import same_values
from ...formats.tensors import Tensor
from ...quant.errors import UnsupportedError, warn
from .adapter import Adapter, BaseNames
from .factors import NotLowRankError, matrices
from .merging import Merged
from .outline import Outline

_EMBEDDING = "token_embd.weight"
# llama.cpp loads an update for these, and then runs without it.
_ALWAYS_IGNORED = r"position_embd|token_types|per_layer_token_embd|^cls\.|attn_rel_b"
_IGNORED = {"deepseek2": r"attn_(q|k|v|kv)[._]|^output\."}


def refuse_unless_low_rank(merged: Merged) -> None:
    """An adapter file has room for nothing but lora_a and lora_b."""
    adapter = merged.adapter
    if adapter.settings.dora:
        raise _merge_instead(adapter, "llama.cpp has no DoRA")
    if adapter.tokens:
        raise _merge_instead(adapter, "it holds rows of its trainable_token_indices, which an adapter file cannot")
    names = BaseNames(merged.base.tensors)
    for name, tensor, is_frozen in adapter.full_weights:
        # A head that is tied is not found in the base model. Its update is refused later.
        if not is_frozen or ((found := names.find(name)) and not _is_copy(merged, found, tensor)):
            raise _merge_instead(adapter, f"it holds all of {name!r}, which an adapter file cannot")


def adapter_model(adapter: Adapter, model: Model, base: Model) -> Model:
    """The difference between the converted `model`, which has the adapter merged, and its `base`."""
    alpha = adapter.settings.alpha
    if model.format != "gguf":
        raise _merge_instead(adapter, f"{model.format} has no adapter files")
    if model.tensors.keys() != base.tensors.keys():
        raise _merge_instead(adapter, "it adapts embeddings or a head that the base model ties together")
    ignored = re.compile("|".join(filter(None, (_ALWAYS_IGNORED, _IGNORED.get(model.architecture)))))
    tensors: dict[str, Tensor] = {}
    for name, tensor in model.tensors.items():
        try:
            if (factors := matrices(tensor, alpha)) is None:
                continue
        except NotLowRankError:
            raise _merge_instead(adapter, f"its update of {name!r} is not a lora_a and lora_b pair in GGUF") from None
        if ignored.search(name):
            raise _merge_instead(adapter, f"llama.cpp would ignore its update of {name!r}")
        b, a = factors
        if name == _EMBEDDING:
            b, a = views.swapaxes(a, 0, 1), b
        tensors |= {f"{name}.lora_a": a, f"{name}.lora_b": b}
    metadata: Metadata = {
        "general.architecture": model.architecture,
        "general.type": "adapter",
        "adapter.type": "lora",
        "adapter.lora.alpha": alpha,
    }
    return Model("gguf", metadata, tensors, adapter.sources)


def _is_copy(merged: Merged, name: str, tensor: Tensor) -> bool:
    if tensor.shape != (original := merged.base.tensors[name]).shape:
        return False
    if isinstance(merged.base, Outline):
        warn(
            "left-out",
            merged.adapter.repository.name,
            f"its copy of {name!r} is left out, on trust that it equals the base model's",
            "to have them compared, give --base a folder with the weights",
        )
        return True
    return same_values(tensor, original)


def _merge_instead(adapter: Adapter, cause: str) -> UnsupportedError:
    return UnsupportedError.of(
        "unsupported-adapter", adapter.repository.name, cause, "merge it with `convert BASE --lora ADAPTER`"
    )
