"""A family: how the checkpoints of one architecture become a model in one target format."""

from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Generic, Protocol, TypeVar

from ..formats import views
from ..formats.checkpoint import Checkpoint
from ..formats.metadata import Metadata
from ..formats.model import Model
from ..formats.tensors import Tensor
from ..quant.roles import is_quantizable
from .mapping.config import Config
from .mapping.rules import Rule, apply_rules
from .vocabulary import read_vocabulary

C = TypeVar("C", bound=Config)


@dataclass(frozen=True)
class TokenizerChoice:
    """The user's say in the vocabulary."""

    path: Path | None = None
    pre: str | None = None


class Converter(Protocol):
    @property
    def name(self) -> str: ...

    @property
    def architectures(self) -> tuple[str, ...]:
        """The names by which a config.json asks for it: transformers' model types, and its class names."""

    @property
    def format(self) -> str: ...

    def convert(self, checkpoint: Checkpoint, tokenizer: TokenizerChoice) -> Model: ...


@dataclass(frozen=True, kw_only=True)
class Family(Generic[C]):
    """A converter to GGUF that is all tables."""

    name: str
    architectures: tuple[str, ...]
    target: str
    """llama.cpp's name for the architecture, which also prefixes its keys."""
    config: type[C]
    keys: Mapping[str, str]
    """Keys, and the attributes of the config that they hold."""
    metadata: Callable[[C], Metadata] = lambda _: {}
    """Keys that take more than a lookup."""
    rules: Callable[[C], Iterable[Rule]]
    format: str = "gguf"

    def convert(self, checkpoint: Checkpoint, tokenizer: TokenizerChoice) -> Model:
        raw = text_config(checkpoint.config)
        config = self.config.read(raw)
        own = {key: getattr(config, attribute) for key, attribute in self.keys.items()} | self.metadata(config)
        tensors = apply_rules(self.rules(config), checkpoint.tensors)
        size = tensors["token_embd.weight"].shape[0]
        vocabulary = read_vocabulary(tokenizer.path or checkpoint.folder, size=size, config=raw, pre=tokenizer.pre)
        metadata = {"general.architecture": self.target} | {f"{self.target}.{key}": value for key, value in own.items()}
        return Model("gguf", metadata | vocabulary, in_working_precision(tensors), checkpoint.sources)


def text_config(raw: Mapping[str, Any]) -> dict[str, Any]:
    """The settings of the language model, which some checkpoints nest."""
    nested = raw.get("text_config")
    return {**raw, **nested} if isinstance(nested, dict) else dict(raw)


def in_working_precision(tensors: Mapping[str, Tensor]) -> dict[str, Tensor]:
    """llama.cpp takes norms, biases and routers in F32 only."""
    return {
        name: tensor if is_quantizable(name, tensor.shape) else views.widen(tensor) for name, tensor in tensors.items()
    }
