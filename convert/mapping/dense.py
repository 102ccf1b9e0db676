"""sentence-transformers' Dense modules, of which llama.cpp runs two after the pooling: EmbeddingGemma's."""

from collections.abc import Mapping
from dataclasses import dataclass
from functools import cache
from pathlib import Path

from ...formats import pytorch, safetensors
from ...formats.checkpoint import Checkpoint
from ...formats.locations import Repository
from ...formats.metadata import Metadata
from ...formats.sources import ByteSource
from ...formats.tensors import Tensor
from ...formats.text import read_json
from ...quant.errors import FormatError, warn
from . import heads
from .config import Config, TextConfig, stated_in
from .header import Header
from .pooling import list_modules
from .rules import Weight, apply_rules

MODULE = "Dense"
_TARGETS = "dense_2", "dense_3"


@dataclass(frozen=True, kw_only=True)
class DenseConfig(Config):
    ASSUMED = dict.fromkeys(("module_input_name", "module_output_name"), "sentence_embedding")

    in_features: int
    out_features: int
    bias: bool = True
    activation_function: str = "torch.nn.modules.activation.Tanh"
    use_residual: bool = False

    @property
    def is_linear(self) -> bool:
        return self.activation_function.endswith(".Identity") and not (self.bias or self.use_residual)


def head(checkpoint: Checkpoint, config: TextConfig, keys: Metadata, vocabulary: Metadata) -> heads.Head:
    modules = list_modules(checkpoint.folder)
    paths = [path for kind, path in modules if kind.endswith(MODULE)]
    layers = [_read_config(path) for path in paths]
    follows_pooling = [path for _, path in modules[2:4]] == paths and "pooling_type" in keys
    if not (follows_pooling and _is_runnable(layers, keys["embedding_length"])):
        if layers:
            cause = "llama.cpp runs only two Dense modules, with no bias or activation, that keep the pooled width"
            warn("runtime-differs", checkpoint.folder / "modules.json", f"{cause}; these are left out")
        return heads.plain(checkpoint, config, keys, vocabulary)

    @cache
    def sources() -> list[ByteSource]:
        return checkpoint.repository.open([_weight_file(checkpoint.repository, path.parent.name) for path in paths])

    def attach(given: Mapping[str, Tensor]) -> dict[str, Tensor]:
        tensors = dict(given)
        for target, layer, source in zip(_TARGETS, layers, sources(), strict=True):
            stored = safetensors.read(source) if source.name.endswith(".safetensors") else pytorch.read(source)
            rule = Weight("linear.weight", f"{target}.weight", (layer.out_features, layer.in_features))
            tensors |= apply_rules([rule], stored)
        return tensors

    sizes: Metadata = {}
    for target, layer in zip(_TARGETS, layers, strict=True):
        sizes |= {f"{target}_feat_in": layer.in_features, f"{target}_feat_out": layer.out_features}
    return heads.Head(sizes, {}, attach, sources)


def set_aside(file: Header) -> None:
    """They come after the model that a config describes, and are run from the file's own tensors."""
    for target in _TARGETS:
        file.tensors.pop(f"{target}.weight", None)
        file.unread -= {f"{target}_feat_in", f"{target}_feat_out"}


def _read_config(path: Path) -> DenseConfig:
    raw = read_json(path)
    with stated_in(str(path)):
        config = DenseConfig.read(raw)
        config.require_positive("in_features", "out_features")
    config.warn_of_unknown_keys(raw, f"{path.parent.name}/")
    return config


def _is_runnable(layers: list[DenseConfig], width: object) -> bool:
    if len(layers) != len(_TARGETS) or not all(layer.is_linear for layer in layers):
        return False
    up, down = layers
    return up.in_features == down.out_features == width and up.out_features == down.in_features


def _weight_file(repository: Repository, module: str) -> str:
    names = [f"{module}/{name}" for name in Checkpoint.USUAL_NAMES]
    for name in names:
        if (repository.folder / name).is_file() or name in repository.filenames():
            return name
    cause = "missing, though modules.json names its folder"
    raise FormatError.of("not-found", repository.folder / names[0], cause, "download the whole model")
