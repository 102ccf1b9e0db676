"""A family: how the checkpoints of one architecture become a model in one target format."""

from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, replace
from typing import Any, Generic, Protocol, TypeVar

from ..architectures.roles import is_quantizable
from ..formats import views
from ..formats.checkpoint import Checkpoint
from ..formats.metadata import Metadata, whole_number
from ..formats.model import Model
from ..formats.tensors import Tensor
from ..quant.errors import warn
from .generation import end_tokens
from .mapping import mtp, reranking
from .mapping.config import MOST_EXPERTS, MOST_LAYERS, Config
from .mapping.header import Header, Settings
from .mapping.pooling import read_modules, read_pooling
from .mapping.rules import Rule, apply_rules
from .source import TokenizerChoice
from .vocabulary import read_vocabulary

C = TypeVar("C", bound=Config)

MOST_TOKENS = 1 << 21
_LIMITS = {"block_count": MOST_LAYERS, "expert_count": MOST_EXPERTS}
_MAY_BE_ZERO = ("leading_dense_block_count", "attention.shared_kv_layers", "embedding_length_per_layer_input")
_NO_MTP = "--mtp changes nothing: this checkpoint has no multi-token prediction layer that llama.cpp runs"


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
    """The first two are the model type and the class that an export has."""
    target: str
    """llama.cpp's name for the architecture, which also prefixes its keys."""
    config: type[C]
    keys: Mapping[str, str]
    """Keys, and the attributes of the config that they hold."""
    metadata: Callable[[C], Metadata] = lambda _: {}
    """Keys that take more than a lookup."""
    rules: Callable[[C], Iterable[Rule]]
    restore: Callable[[Header], Settings] | None = None
    """For export, the settings that `keys` do not give back. A family without it is not exported."""
    recognises: Callable[[Header], bool] = lambda _: True
    """Whether a file is this family's, where several share a target."""
    reranks: bool = False
    """Whether llama.cpp has a head for scores in this architecture."""
    mtp_requested: bool = False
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

    def convert(self, checkpoint: Checkpoint, tokenizer: TokenizerChoice) -> Model:
        raw = text_config(checkpoint.config)
        if "Pooling" in read_modules(checkpoint.folder):
            raw["tie_word_embeddings"] = True  # an embedder needs no head, whatever class its config names
        config = self.read_config(raw)
        config.warn_of_unknown_keys(raw)
        rules = [rule for rule in self.rules(config) if self.mtp_requested or not isinstance(rule, mtp.OnRequest)]
        own = {key: getattr(config, attribute) for key, attribute in self.keys.items()} | self.metadata(config)
        own |= read_pooling(checkpoint.folder)
        vocabulary = _vocabulary(checkpoint, tokenizer, raw, config)
        if reranker := reranking.read_reranker(checkpoint, own, vocabulary, supported=self.reranks):
            own |= reranker.keys()
            vocabulary |= reranker.prompt_keys
        has_head = getattr(config, "has_own_head", True) or getattr(config, "tie_word_embeddings", True)
        if not (has_head or reranker):
            warn("this is a base model, with no output head: it gives embeddings, and any text from it is nonsense")

        # Only now are the weights opened, which may download them.
        tensors = apply_rules(rules, checkpoint.tensors)
        if reranker:
            tensors = reranker.with_head(tensors)
        # Configs miscount their MTP layers, so the weights decide.
        if mtp_layers := mtp.count_layers(tensors):
            own |= {"block_count": whole_number(own, "block_count") + mtp_layers, "nextn_predict_layers": mtp_layers}
        elif self.mtp_requested:
            warn(_NO_MTP)
        metadata = {"general.architecture": self.target} | {f"{self.target}.{key}": value for key, value in own.items()}
        return Model("gguf", metadata | vocabulary, in_working_precision(tensors), checkpoint.sources)


def _vocabulary(checkpoint: Checkpoint, tokenizer: TokenizerChoice, raw: dict[str, Any], config: Any) -> Metadata:
    """The rules hold the weights to the config's sizes, so these can stand for them."""
    config.require_at_most("vocab_size", MOST_TOKENS)
    if segments := getattr(config, "type_vocab_size", None):
        raw = raw | {"type_vocab_size": segments}
    if tokenizer.path:  # it may come without the model's list of end tokens
        raw = raw | end_tokens(checkpoint.folder)
    return read_vocabulary(tokenizer.path or checkpoint.folder, size=config.vocab_size, config=raw, pre=tokenizer.pre)


def with_mtp(converter: Converter) -> Converter:
    """The same converter, writing also those multi-token prediction layers that older llama.cpp builds refuse."""
    if isinstance(converter, Family):
        return replace(converter, mtp_requested=True)
    warn(_NO_MTP)
    return converter


def classes(model_type: str, stem: str, *others: str) -> tuple[str, ...]:
    """A decoder's `architectures`: its model type, its class with and without the head, and any others."""
    return model_type, f"{stem}ForCausalLM", f"{stem}Model", *others


def text_config(raw: Mapping[str, Any]) -> dict[str, Any]:
    """The settings of the language model, which some checkpoints nest."""
    nested = raw.get("text_config")
    if not isinstance(nested, dict):
        return dict(raw)
    # The wrapper owns the head, whatever the model inside it says.
    return {**raw, **nested} | {key: raw[key] for key in ("architectures", "tie_word_embeddings") if raw.get(key)}


def in_working_precision(tensors: Mapping[str, Tensor]) -> dict[str, Tensor]:
    """llama.cpp takes norms, biases and routers in F32 only."""
    return {
        name: tensor if is_quantizable(name, tensor.shape) else views.widen(tensor) for name, tensor in tensors.items()
    }
