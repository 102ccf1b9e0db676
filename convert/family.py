"""A family: how the checkpoints of one architecture become a model in one target format."""

import re
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, field
from typing import Any, Generic, Protocol, TypeVar

from ..architectures.roles import is_quantizable
from ..formats import views
from ..formats.checkpoint import Checkpoint
from ..formats.metadata import Metadata
from ..formats.model import Model
from ..formats.tensors import Tensor
from ..quant.types import TensorType
from .generation import end_tokens
from .mapping import heads, pooling, wrappers
from .mapping.config import MAX_EXPERTS, MAX_LAYERS, TextConfig
from .mapping.header import Header, Settings
from .mapping.rules import FOR_KEY, Rule, apply_rules
from .source import TokenizerChoice
from .vocabulary import read_vocabulary

C = TypeVar("C", bound=TextConfig)

LOADED_OTHERWISE = "transformers loads its weights from a folder only under other names"
"""A reason for `Family.unexported`."""

_TASK = re.compile(r"(For[A-Z]\w*|(Encoder|WithLMHead)?Model)$")
_MAX_TOKENS = 1 << 21
_LIMITS = {"block_count": MAX_LAYERS, "expert_count": MAX_EXPERTS}
_MAY_BE_ZERO = ("leading_dense_block_count", "attention.shared_kv_layers", "embedding_length_per_layer_input")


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
    """The first two are the model type and the class that a GGUF is restored as."""
    selected_by: str | None = None
    """A flag in the config, where only that tells this family from another that has the same classes."""
    target: str
    """llama.cpp's name for the architecture, which also prefixes its keys."""
    other_targets: Mapping[str, Callable[[C], bool]] = field(default_factory=dict)
    """Where llama.cpp has another name for some of its models, that name and the test for them."""
    config: type[C]
    keys: Mapping[str, str]
    """Keys, and the attributes of the config that they hold."""
    metadata: Callable[[C], Metadata] = lambda _: {}
    """Keys that take more than a lookup."""
    rules: Callable[[C], Iterable[Rule]]
    tensor_metadata: Callable[[C, Mapping[str, Tensor]], Metadata] = lambda _config, _tensors: {}
    """Keys that only the converted tensors can give."""
    head: heads.HeadReader = heads.plain
    head_modules: tuple[str, ...] = ()
    """The types of sentence-transformers module that `head` converts."""
    restore: Callable[[Header], Settings] | None = None
    """The settings that `keys` do not give back. Without it, a GGUF of this family is neither run nor exported."""
    unexported: str = ""
    """Why transformers could not load what `restore` gives from a folder, if it could not."""
    recognises: Callable[[Header], bool] = lambda _: True
    """Whether a file is this family's, where several share a target."""
    uncalibrated: str = ""
    """Why calibration cannot follow the products of its matrices, if it cannot."""
    is_draft: bool = False
    """Whether it drafts tokens for another model."""
    format: str = "gguf"

    def read_config(self, raw: Mapping[str, Any]) -> C:
        """The config, once it is known to be one that llama.cpp can run."""
        config = self.config.read(raw)
        for key, attribute in self.keys.items():
            if key not in _MAY_BE_ZERO and type(getattr(config, attribute)) in (int, float):
                config.require_positive(attribute)
            if key in _LIMITS:
                config.require_at_most(attribute, _LIMITS[key])
        if used := self.keys.get("expert_used_count"):
            config.require_at_most(used, getattr(config, self.keys["expert_count"]))
        config.require(**config.FIXED)
        return config

    def target_of(self, config: C) -> str:
        return next((name for name, applies in self.other_targets.items() if applies(config)), self.target)

    def keys_of(self, config: C) -> Metadata:
        """Less the architecture's prefix."""
        return {key: getattr(config, attribute) for key, attribute in self.keys.items()} | self.metadata(config)

    def convert(self, checkpoint: Checkpoint, tokenizer: TokenizerChoice) -> Model:
        raw = text_config(checkpoint.config) | pooling.implied_settings(checkpoint.folder)
        config = self.read_config(raw)
        config.warn_of_unknown_keys(raw)
        rules = list(self.rules(config))
        keys = self.keys_of(config) | pooling.read_pooling(checkpoint.folder, self.head_modules)
        vocabulary = _vocabulary(checkpoint, tokenizer, raw, config)
        head = self.head(checkpoint, config, keys, vocabulary)

        # Only now are the weights opened, which may download them.
        tensors = head.attach(apply_rules(rules, checkpoint.tensors))
        keys |= head.keys | self.tensor_metadata(config, tensors)
        tensors = {name: tensor for name, tensor in tensors.items() if not name.startswith(FOR_KEY)}
        metadata = with_prefix(self.target_of(config), keys) | vocabulary | head.tokenizer_keys
        metadata = wrappers.revised(checkpoint.config, metadata)
        return Model("gguf", metadata, in_working_precision(tensors), (*checkpoint.sources, *head.sources()))


def _vocabulary(
    checkpoint: Checkpoint, tokenizer: TokenizerChoice, raw: dict[str, Any], config: TextConfig
) -> Metadata:
    """The rules hold the weights to the config's sizes, so these can stand for them."""
    config.require_at_most("vocab_size", _MAX_TOKENS)
    settings = raw | config.tokenizer_settings
    if tokenizer.path:  # it may come without the model's list of end tokens
        settings |= end_tokens(checkpoint.folder)
    place, size = tokenizer.path or checkpoint.folder, config.vocab_size
    return read_vocabulary(place, size=size, config=settings, pre=tokenizer.pre, fallbacks=checkpoint.fallbacks)


def with_prefix(architecture: str, keys: Metadata) -> Metadata:
    """An architecture's keys as a GGUF has them, after the key that names it. xIELU's have no prefix."""
    prefixed = {key if key.startswith("xielu.") else f"{architecture}.{key}": value for key, value in keys.items()}
    return {"general.architecture": architecture} | prefixed


def classes(model_type: str, stem: str, *others: str) -> tuple[str, ...]:
    """A decoder's `architectures`: its model type, its class with and without the head, and any others."""
    return model_type, f"{stem}ForCausalLM", f"{stem}Model", *others


def spellings(stated: Iterable[object]) -> set[str]:
    """How these model types and classes stand in a module that has them: whole, or as the stem given to `classes`."""
    names = [name for name in stated if isinstance(name, str)]
    return {f'"{text}"' for name in names for text in (name, _TASK.sub("", name))}


def text_config(raw: Mapping[str, Any]) -> dict[str, Any]:
    """The settings of the language model, which some checkpoints nest."""
    raw = wrappers.with_thinker_lifted(raw)
    nested = raw.get("text_config")
    if not isinstance(nested, dict):
        return dict(raw)
    wrapper = wrappers.named(raw.get("model_type"))
    merged = wrapper.text_config(raw, nested) if wrapper else {**raw, **nested}
    # The wrapper owns the head, whatever the model inside it says.
    return merged | {key: raw[key] for key in ("architectures", "tie_word_embeddings") if raw.get(key)}


def in_working_precision(tensors: Mapping[str, Tensor]) -> dict[str, Tensor]:
    """llama.cpp takes norms, biases and routers in F32 only, and tables of indices in I32."""
    return {
        name: tensor if is_quantizable(name, tensor.shape) or tensor.type is TensorType.I32 else views.widen(tensor)
        for name, tensor in tensors.items()
    }
