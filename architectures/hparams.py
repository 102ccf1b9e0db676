"""A model's hyperparameters, block by block, with the defaults that llama.cpp supplies where the metadata is silent.

Any metadata gives an answer: a value of the wrong type counts as absent, and `check` is what reports it.
"""

from functools import cached_property
from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from ..formats.gguf import keys
from ..formats.metadata import whole_number
from ..formats.model import Model

if TYPE_CHECKING:
    from .architecture import Architecture

MAX_BLOCKS = 1 << 12


class Block(NamedTuple):
    number: int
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


class HParams:
    """`records.hparams_of` makes one. Keys are named without the architecture's prefix."""

    def __init__(self, model: Model, architecture: "Architecture") -> None:
        self.architecture = architecture
        self._metadata = model.metadata
        self.width = self.number("embedding_length")
        self.block_count = self.number("block_count")
        self.mtp_layers = self.number("nextn_predict_layers")
        """The last blocks are for multi-token prediction (MTP), and ordinary decoding does not run them."""
        if architecture.mtp.counted_only_if_present and f"blk.{self.depth}.nextn.eh_proj.weight" not in model.tensors:
            self.mtp_layers = 0
        self.expert_count = self.number("expert_count")
        self.experts_used = self.largest("expert_used_count")
        tokens, labels = model.metadata.get(keys.TOKENS), model.metadata.get(self.key("classifier.output_labels"))
        self.vocab_size = self.number("vocab_size", len(tokens) if isinstance(tokens, list) else 0)
        self.token_type_count = whole_number(model.metadata, keys.SEGMENT_COUNT)
        self.label_count = len(labels) if isinstance(labels, list) else 0
        self.is_mla = bool(self.number("attention.key_length_mla") and self.number("attention.value_length_mla"))

    @property
    def depth(self) -> int:
        """The number of blocks before the MTP layers."""
        return self.block_count - self.mtp_layers

    def key(self, suffix: str) -> str:
        return suffix if suffix.startswith("xielu.") else f"{self.architecture.name}.{suffix}"

    def has(self, suffix: str) -> bool:
        return self.key(suffix) in self._metadata

    def has_array(self, suffix: str) -> bool:
        return isinstance(self._metadata.get(self.key(suffix)), np.ndarray)

    def number(self, suffix: str, default: int = 0, block: int | None = None) -> int:
        """A count. With `block`, the key may also hold an array with one for each block."""
        value = self._metadata.get(self.key(suffix))
        if isinstance(value, np.ndarray) and block is not None and block < len(value):
            value = value[block]
        return int(value) if isinstance(value, int | np.integer | np.bool_) and value >= 0 else default

    def largest(self, suffix: str) -> int:
        """Of a count that may be given for each block."""
        return max(self.number(suffix, block=block) for block in range(min(self.block_count, MAX_BLOCKS) or 1))

    def is_mtp(self, block: int) -> bool:
        return block >= self.depth

    def borrows_cache(self, block: int) -> bool:
        return self.number("attention.kv_source_map", block, block) != block

    @cached_property
    def blocks(self) -> list[Block]:
        return [self._block(number) for number in range(min(self.block_count, MAX_BLOCKS))]

    @cached_property
    def expert_length(self) -> int:
        whole = self.number("feed_forward_length", block=0)
        parts = max(self.experts_used, 1) if self.architecture.experts.divide_feed_forward else 1
        return self.largest("expert_feed_forward_length") or whole // parts

    @property
    def shared_expert_length(self) -> int:
        """Of all the shared experts together, which a file stores as one."""
        return self.architecture.experts.shared_length(self)

    def _block(self, number: int) -> Block:
        heads = self.number("attention.head_count", block=number)
        kv_heads = self.number("attention.head_count_kv", heads, number)
        feed_forward = self.number("feed_forward_length", block=number)
        attends, recurs = kv_heads > 0, False
        if recurrence := self.architecture.recurrence:
            recurs = not self.is_mtp(number) and recurrence.holds(self, number, kv_heads, feed_forward)
            attends = attends and not recurrence.displaces_attention(recurs, feed_forward)
        windows = self.architecture.windows
        window = windows.size(self, number) if windows and attends else 0
        key_length, value_length = (self._head_length(name, heads, window) for name in ("key_length", "value_length"))
        cached = number < self.architecture.cache.block_count(self)
        return Block(number, heads, kv_heads, key_length, value_length, feed_forward, attends, recurs, window, cached)

    def _head_length(self, name: str, heads: int, window: int) -> int:
        heads = self.number("attention.head_count", block=0) or heads
        length = self.number(f"attention.{name}", self.width // heads if heads else 0)
        return self.number(f"attention.{name}_swa", length) if window else length
