"""A model's sizes, block by block, with the defaults that llama.cpp supplies where the metadata is silent.

Any metadata gives an answer: a value of the wrong type counts as absent, and `checks` is what reports it.
"""

from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np

from ..formats.model import Model

MAX_BLOCKS = 1 << 12


class _Windows(NamedTuple):
    period: int
    """One block in this many sees the whole context, unless the file gives a pattern. With 0, none does."""
    default: int = 0
    """The window if the file gives none."""
    fixed: int = 0
    """The window whatever the file gives, unless that is 0."""
    full_first: bool = False


# Other architectures cache the whole context, even if their files state a window.
_WINDOWS = {
    "afmoe": _Windows(4),
    "cohere2": _Windows(4),
    "exaone-moe": _Windows(4),
    "exaone4": _Windows(4, default=4096),
    "gemma-embedding": _Windows(6),
    "gemma2": _Windows(2, default=4096),
    "gemma3": _Windows(6),
    "gemma3n": _Windows(5),
    "gemma4": _Windows(1),
    "gpt-oss": _Windows(2),
    "lfm2": _Windows(0),
    "llama4": _Windows(4, default=8192, fixed=8192),
    "mimo2": _Windows(1),
    "modern-bert": _Windows(3, full_first=True),
    "olmo2": _Windows(4),
    "plamo3": _Windows(8),
    "smallthinker": _Windows(4, fixed=4096, full_first=True),
    "step35": _Windows(1),
}
_EXAONE4_WINDOWED_BLOCKS = 64
_GEMMA3N_CACHED_BLOCKS = 20


def _names(words: str) -> frozenset[str]:
    return frozenset(words.split())


_RECURRENT = _names("arwkv7 mamba mamba2 rwkv6 rwkv6qwen2 rwkv7")
_RECURRENT_WITHOUT_HEADS = _names("granitehybrid jamba kimi-linear lfm2 lfm2moe plamo2")
_RECURRENT_WITHOUT_HEADS_OR_FEED_FORWARD = _names("nemotron_h nemotron_h_moe")
_ATTENDING_AT_INTERVALS = _names("qwen35 qwen35moe qwen3next")
_UNCACHED = _names(
    "bert dream eurobert gemma-embedding jina-bert-v2 jina-bert-v3 llada llada-moe modern-bert neo-bert nomic-bert "
    "nomic-bert-moe rnd1 wavtokenizer-dec"
)
_PREDICTORS_UNCACHED = _names("bailingmoe2 glm-dsa glm4 glm4moe mimo2 qwen35 qwen35moe")
_EXPERTS_DIVIDE_FEED_FORWARD = _names(
    "glm4moe grovemoe llada-moe nemotron_h_moe qwen2moe qwen35moe qwen3moe qwen3next qwen3vlmoe rnd1"
)
_SHARED_EXPERT_IS_FEED_FORWARD = _names("hunyuan-moe qwen2moe qwen35moe qwen3next")


@dataclass(frozen=True)
class Block:
    heads: int
    kv_heads: int
    key_length: int
    value_length: int
    feed_forward: int
    attends: bool
    recurs: bool
    window: int
    """How many tokens it looks back, or 0 for all."""
    cached: bool
    """False if it keeps nothing between tokens, or uses another block's cache."""


class Structure:
    def __init__(self, model: Model) -> None:
        self.architecture = name if isinstance(name := model.metadata.get("general.architecture"), str) else ""
        self._metadata = model.metadata
        self.width = self.number("embedding_length")
        self.block_count = self.number("block_count")
        self.predictor_count = self.number("nextn_predict_layers")
        """The last blocks, which predict further tokens and which ordinary decoding does not run."""
        self.expert_count = self.number("expert_count")
        self.experts_used = self.number("expert_used_count")
        self.is_latent = bool(self.number("attention.key_length_mla") and self.number("attention.value_length_mla"))

    def key(self, suffix: str) -> str:
        return f"{self.architecture}.{suffix}"

    def number(self, suffix: str, default: int = 0, block: int | None = None) -> int:
        """A count under the architecture's prefix. With `block`, it may also be an array with one for each block."""
        value = self._metadata.get(self.key(suffix))
        if isinstance(value, np.ndarray) and block is not None and block < len(value):
            value = value[block]
        return int(value) if isinstance(value, int | np.integer | np.bool_) and value >= 0 else default

    @cached_property
    def blocks(self) -> list[Block]:
        return [self._block(number) for number in range(min(self.block_count, MAX_BLOCKS))]

    @property
    def expert_length(self) -> int:
        whole = self.number("feed_forward_length", block=0)
        parts = max(self.experts_used, 1) if self.architecture in _EXPERTS_DIVIDE_FEED_FORWARD else 1
        return self.number("expert_feed_forward_length") or whole // parts

    @property
    def shared_expert_length(self) -> int:
        """Of all the shared experts together, which a file stores as one."""
        stated, count = self.number("expert_shared_feed_forward_length"), self.number("expert_shared_count") or 1
        if self.architecture == "bailingmoe2":
            stated *= count
        if self.architecture in _SHARED_EXPERT_IS_FEED_FORWARD:
            return stated or self.number("feed_forward_length", block=0)
        return stated or self.expert_length * count

    def _block(self, number: int) -> Block:
        heads = self.number("attention.head_count", block=number)
        kv_heads = self.number("attention.head_count_kv", heads, number)
        feed_forward = self.number("feed_forward_length", block=number)
        recurs = self._recurs(number, kv_heads, feed_forward)
        attends = kv_heads > 0 and (not recurs or self.architecture == "falcon-h1")
        if self.architecture in _RECURRENT_WITHOUT_HEADS_OR_FEED_FORWARD and feed_forward:
            attends = False
        window = self._window(number) if attends else 0
        key_length, value_length = (self._head_length(name, heads, window) for name in ("key_length", "value_length"))
        cached = self.architecture not in _UNCACHED and number < self._cached_count()
        return Block(heads, kv_heads, key_length, value_length, feed_forward, attends, recurs, window, cached)

    def _head_length(self, name: str, heads: int, window: int) -> int:
        heads = self.number("attention.head_count", block=0) or heads
        length = self.number(f"attention.{name}", self.width // heads if heads else 0)
        return self.number(f"attention.{name}_swa", length) if window else length

    def _recurs(self, number: int, kv_heads: int, feed_forward: int) -> bool:
        if self.architecture in _RECURRENT_WITHOUT_HEADS:
            return not kv_heads
        if self.architecture in _RECURRENT_WITHOUT_HEADS_OR_FEED_FORWARD:
            return not kv_heads and not feed_forward
        if self.architecture in _ATTENDING_AT_INTERVALS:
            interval = self.number("full_attention_interval") or 4
            return number < self._cached_count() and (number + 1) % interval != 0
        return self.architecture in _RECURRENT or self.architecture == "falcon-h1"

    def _window(self, number: int) -> int:
        rule = _WINDOWS.get(self.architecture)
        if not rule or (self.architecture == "exaone4" and self.block_count != _EXAONE4_WINDOWED_BLOCKS):
            return 0
        pattern = "attention.sliding_window_pattern"
        if rule.period == 1:  # these give a flag for each block
            slides = bool(self.number(pattern, block=number))
        elif period := rule.period and self.number(pattern, rule.period):
            slides = number % period != (0 if rule.full_first else period - 1)
        else:
            slides = True
        window = self.number("attention.sliding_window", rule.default)
        return (rule.fixed or window) if slides and window else 0

    def _cached_count(self) -> int:
        if self.architecture == "gemma3n":
            return _GEMMA3N_CACHED_BLOCKS
        if self.architecture == "gemma4":
            return self.block_count - self.number("attention.shared_kv_layers")
        return self.block_count - (self.predictor_count if self.architecture in _PREDICTORS_UNCACHED else 0)
