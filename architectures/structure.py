"""A model's sizes, block by block, with the defaults that llama.cpp supplies where the metadata is silent.

Any metadata gives an answer: a value of the wrong type counts as absent, and `checks` is what reports it.
"""

from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np

from ..formats.gguf import keys
from ..formats.metadata import whole_number
from ..formats.model import Model

MAX_BLOCKS = 1 << 12


class _Windows(NamedTuple):
    period: int = 1
    """One block in this many sees the whole context, unless the file gives a period or flags. With 0, none does."""
    default: int = 0
    """The window if the file gives none."""
    fixed: int = 0
    """The window whatever the file gives, unless that is 0."""
    full_first: bool = False


# Other architectures cache the whole context, even if their files state a window.
_WINDOWS_BY_NAMES = {
    "afmoe cohere2 exaone-moe limite mellum muse-glimmer olmo2": _Windows(4),
    "beam domynedge dots3note flint gemma4 granite_swa kolibri1 lfm3 maion-coder maple mimo2 muse-spark": _Windows(),
    "spark2_5 step35": _Windows(),
    "cohere2moe laguna": _Windows(4, full_first=True),
    "deepseek4 lfm2": _Windows(0),
    "exaone4": _Windows(4, default=4096),
    "gemma-embedding gemma-embedding2 gemma3": _Windows(6),
    "gemma2": _Windows(2, default=4096),
    "gemma3n ricursive": _Windows(5),
    "gpt-oss": _Windows(2),
    "llama4": _Windows(4, default=8192, fixed=8192),
    "modern-bert": _Windows(3, full_first=True),
    "plamo3": _Windows(8),
    "smallthinker": _Windows(4, fixed=4096, full_first=True),
}
_WINDOWS = {name: rule for names, rule in _WINDOWS_BY_NAMES.items() for name in names.split()}
_EXAONE4_WINDOWED_BLOCKS = 64
_GEMMA3N_CACHED_BLOCKS = 20


def _names(words: str) -> frozenset[str]:
    return frozenset(words.split())


_RECURRENT = _names("arwkv7 mamba mamba2 rwkv6 rwkv6qwen2 rwkv7")
_RECURRENT_WITHOUT_HEADS = _names(
    "bailingmoe3 glm5-next granitehybrid jamba kimi-k3 kimi-k31 kimi-linear lfm2 lfm2moe lfm3 metis16 plamo2"
)
_RECURRENT_WITHOUT_HEADS_OR_FEED_FORWARD = _names("nemotron_h nemotron_h_moe")
# With the interval that holds if the file gives none.
_ATTENDING_AT_INTERVALS = {"minimax-01": 8} | dict.fromkeys(
    _names("clef clover_moe qwen35 qwen35moe qwen3next qwen4exp zonos3"), 4
)
_UNCACHED = _names(
    "bert clef dream eurobert gemma-embedding gemma-embedding2 jina-bert-v2 jina-bert-v3 kokoro llada llada-moe "
    "modern-bert neo-bert nomic-bert nomic-bert-moe rnd1 tiny-voca wavtokenizer-dec"
)
_EXPERTS_DIVIDE_FEED_FORWARD = _names(
    "glm4moe grovemoe hy_v3 llada-moe mellum nemotron_h nemotron_h_moe qwen2moe qwen35moe qwen3moe qwen3next "
    "qwen3vlmoe rnd1"
)
_SHARED_EXPERT_IS_FEED_FORWARD = _names("hunyuan-moe qwen2moe qwen35moe qwen3next")
_SHARED_EXPERT_IS_ONE_EXPERT = _names("exaone-moe hy_v3 llama4")
_SHARED_LENGTH_UNREAD = _names(
    "afmoe bailingmoe deepseek deepseek2 deepseek2-ocr deepseek32 deepseek4 dots1 dots3note glm-dsa glm4moe glm5-next "
    "hy_v4 kimi-k3 kimi-k31 kimi-linear llama4 minimax-m3 mistral-large4 mistral4 xing4_0"
)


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
        """The last blocks, for multi-token prediction (MTP), which ordinary decoding does not run."""
        first = f"blk.{self.block_count - self.predictor_count}.nextn.eh_proj.weight"
        if self.architecture == "deepseek4" and first not in model.tensors:  # llama.cpp then ignores the key
            self.predictor_count = 0
        self.expert_count = self.number("expert_count")
        self.experts_used = self.largest("expert_used_count")
        self.segment_count = whole_number(model.metadata, keys.SEGMENT_COUNT)
        labels = model.metadata.get(self.key("classifier.output_labels"))
        self.label_count = len(labels) if isinstance(labels, list) else 0
        self.is_latent = bool(self.number("attention.key_length_mla") and self.number("attention.value_length_mla"))

    def key(self, suffix: str) -> str:
        return suffix if suffix.startswith("xielu.") else f"{self.architecture}.{suffix}"

    def number(self, suffix: str, default: int = 0, block: int | None = None) -> int:
        """A count under the architecture's prefix. With `block`, it may also be an array with one for each block."""
        value = self._metadata.get(self.key(suffix))
        if isinstance(value, np.ndarray) and block is not None and block < len(value):
            value = value[block]
        return int(value) if isinstance(value, int | np.integer | np.bool_) and value >= 0 else default

    def largest(self, suffix: str) -> int:
        """Of a count that may be given for each block."""
        return max(self.number(suffix, block=block) for block in range(min(self.block_count, MAX_BLOCKS) or 1))

    def is_predictor(self, block: int) -> bool:
        return block >= self.block_count - self.predictor_count

    def borrows_cache(self, block: int) -> bool:
        return self.number("attention.kv_source_map", block, block) != block

    def has_array(self, suffix: str) -> bool:
        return isinstance(self._metadata.get(self.key(suffix)), np.ndarray)

    @cached_property
    def blocks(self) -> list[Block]:
        return [self._block(number) for number in range(min(self.block_count, MAX_BLOCKS))]

    @cached_property
    def expert_length(self) -> int:
        whole = self.number("feed_forward_length", block=0)
        parts = max(self.experts_used, 1) if self.architecture in _EXPERTS_DIVIDE_FEED_FORWARD else 1
        return self.largest("expert_feed_forward_length") or whole // parts

    @property
    def shared_expert_length(self) -> int:
        """Of all the shared experts together, which a file stores as one."""
        stated, count = self.number("expert_shared_feed_forward_length"), self.number("expert_shared_count") or 1
        if self.architecture == "bailingmoe2":
            stated *= count
        if self.architecture in _SHARED_EXPERT_IS_ONE_EXPERT:
            count = 1
        if self.architecture in _SHARED_LENGTH_UNREAD:
            stated = 0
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
        if self.is_predictor(number):
            return False
        if self.architecture in _RECURRENT_WITHOUT_HEADS:
            return not kv_heads
        if self.architecture in _RECURRENT_WITHOUT_HEADS_OR_FEED_FORWARD:
            return not kv_heads and not feed_forward
        if self.architecture in _ATTENDING_AT_INTERVALS:
            if self.has_array("attention.recurrent_layers"):
                return bool(self.number("attention.recurrent_layers", block=number))
            interval = self.number("full_attention_interval") or _ATTENDING_AT_INTERVALS[self.architecture]
            return (number + 1) % interval != 0
        return self.architecture in _RECURRENT or self.architecture == "falcon-h1"

    def _window(self, number: int) -> int:
        rule = _WINDOWS.get(self.architecture)
        if not rule or (self.architecture == "exaone4" and self.block_count != _EXAONE4_WINDOWED_BLOCKS):
            return 0
        pattern = "attention.sliding_window_pattern"
        if rule.period and self.has_array(pattern):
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
        # A draft model has only predictors.
        return self.block_count - self.predictor_count or self.block_count
