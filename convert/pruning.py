"""Removes whole layers from a GGUF model."""

from collections.abc import Collection, Iterable
from dataclasses import replace

import numpy as np

from ..formats.metadata import whole_number
from ..formats.model import Model
from ..quant.errors import OptionError
from ..quant.roles import layer_of


def renumber(names: Iterable[str], pruned: Collection[int]) -> dict[str, str]:
    """The new name of every tensor that stays."""
    layers = {name: layer_of(name) for name in names}
    present = {layer for layer in layers.values() if layer is not None}
    if absent := set(pruned) - present:
        raise OptionError(f"cannot prune layer {min(absent)}: the model has {len(present)} layers, counted from 0")
    if pruned and present == set(pruned):
        raise OptionError("cannot prune every layer")
    numbers = {layer: layer - sum(gone < layer for gone in pruned) for layer in present}
    return {
        name: name if layer is None else name.replace(f"blk.{layer}.", f"blk.{numbers[layer]}.", 1)
        for name, layer in layers.items()
        if layer not in pruned
    }


def shorten_metadata(model: Model, pruned: Collection[int]) -> Model:
    """Corrects the layer count, and the settings that are given layer by layer."""
    prefix = f"{model.architecture}."
    count = whole_number(model.metadata, prefix + "block_count")
    if not pruned or count <= max(pruned):
        return model
    by_layer = {
        key: np.delete(value, list(pruned))
        for key, value in model.metadata.items()
        if key.startswith(prefix) and isinstance(value, np.ndarray) and len(value) == count and "sections" not in key
    }
    return replace(model, metadata=model.metadata | by_layer | {prefix + "block_count": count - len(pruned)})
