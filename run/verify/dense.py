"""sentence-transformers' Dense modules, which follow an embedder's pooling."""

from typing import Any

import torch
from torch import nn

from ...formats import pytorch, safetensors
from ...formats.checkpoint import Checkpoint
from ...formats.tensors import Tensor
from .check import CannotCheckError
from .source import Source

_ACTIVATIONS = {"Identity": nn.Identity, "Tanh": nn.Tanh, "ReLU": nn.ReLU, "GELU": nn.GELU}


class Dense(nn.Module):
    def __init__(self, settings: dict[str, Any]) -> None:
        super().__init__()
        activation = str(settings.get("activation_function", "Tanh")).rpartition(".")[2]
        if activation not in _ACTIVATIONS or settings.get("use_residual"):
            raise CannotCheckError("the source has a Dense module of a kind that is not run here")
        self.linear = nn.Linear(settings["in_features"], settings["out_features"], settings.get("bias", True))
        self.activation = _ACTIVATIONS[activation]()

    def forward(self, pooled: torch.Tensor) -> Any:
        return self.activation(self.linear(pooled))


def dense_modules(source: Source) -> dict[str, Dense]:
    """In their order, by a name that holds no layer number."""
    return {name: Dense(source.json(folder, "config.json")) for name, folder in _folders(source).items()}


def dense_tensors(source: Source) -> dict[str, Tensor]:
    repository = source.checkpoint.repository
    tensors: dict[str, Tensor] = {}
    for name, folder in _folders(source).items():
        files = [f"{folder}/{each}" for each in Checkpoint.USUAL_NAMES]
        files = [each for each in files if (repository.folder / each).is_file() or each in repository.filenames()]
        for file in repository.open(files[:1]):
            stored = safetensors.read(file) if file.name.endswith(".safetensors") else pytorch.read(file)
            tensors |= {f"{name}.{key}": tensor for key, tensor in stored.items()}
    return tensors


def _folders(source: Source) -> dict[str, str]:
    return {f"dense_{at}": folder for at, (kind, folder) in enumerate(source.module_folders) if kind == "Dense"}
