"""Which of a model's blocks have a sliding window, which are recurrent, and how its MTP layers are loaded."""

from collections.abc import Iterable
from enum import Enum, auto
from typing import NamedTuple

from .hparams import HParams

WINDOW_PATTERN = "attention.sliding_window_pattern"
RECURRENT_LAYERS = "attention.recurrent_layers"


class Cycle(NamedTuple):
    """One block in every `period` is of another kind than the rest: the one at `offset`, by default the last."""

    period: int
    offset: int = -1

    def marks(self, blocks: Iterable[int]) -> list[bool]:
        return [(block - self.offset) % self.period == 0 for block in blocks]


class Windows(NamedTuple):
    """Sliding-window attention."""

    period: int = 1
    """One block in this many sees the whole context, unless the file gives a period or flags. With 0, none does."""
    full_first: bool = False
    """That block is the first of its period, not the last."""
    default: int = 0
    """The window if the file gives none."""
    fixed: int = 0
    """The window whatever the file gives, unless that is 0."""
    only_at_depth: int = 0
    """Models with another number of blocks have no window."""

    @property
    def full_attention(self) -> Cycle:
        return Cycle(self.period, 0 if self.full_first else -1)

    def size(self, hparams: HParams, block: int) -> int:
        if self.only_at_depth not in (0, hparams.block_count) or not self._slides(hparams, block):
            return 0
        window = hparams.number("attention.sliding_window", self.default)
        return window and (self.fixed or window)

    def _slides(self, hparams: HParams, block: int) -> bool:
        if self.period and hparams.has_array(WINDOW_PATTERN):
            return bool(hparams.number(WINDOW_PATTERN, block=block))
        period = self.period and hparams.number(WINDOW_PATTERN, self.period)
        return not (period and self.full_attention._replace(period=period).marks([block])[0])


class Recurs(Enum):
    """Which blocks have a recurrent layer."""

    INSTEAD_OF_ATTENTION = auto()
    """All."""
    BESIDE_ATTENTION = auto()
    """All, and they also attend."""
    WITHOUT_KV_HEADS = auto()
    """Those whose attention.head_count_kv is 0."""
    WITHOUT_KV_HEADS_OR_FFN = auto()
    """A block is one layer only: feed-forward if it has that length, else attention if it has KV heads, else this."""
    BETWEEN_ATTENTION = auto()
    """All but one in every full_attention_interval, unless attention.recurrent_layers lists them."""


class Recurrence(NamedTuple):
    """State-space layers, linear attention, short convolutions and RWKV's time mix."""

    where: Recurs
    interval: int = 0
    """For `BETWEEN_ATTENTION`: the full_attention_interval if the file gives none."""

    def holds(self, hparams: HParams, block: int, kv_heads: int, feed_forward: int) -> bool:
        match self.where:
            case Recurs.WITHOUT_KV_HEADS:
                return not kv_heads
            case Recurs.WITHOUT_KV_HEADS_OR_FFN:
                return not kv_heads and not feed_forward
            case Recurs.BETWEEN_ATTENTION if hparams.has_array(RECURRENT_LAYERS):
                return bool(hparams.number(RECURRENT_LAYERS, block=block))
            case Recurs.BETWEEN_ATTENTION:
                return (block + 1) % (hparams.number("full_attention_interval") or self.interval) != 0
        return True

    @property
    def one_layer_a_block(self) -> bool:
        return self.where is Recurs.WITHOUT_KV_HEADS_OR_FFN

    def displaces_attention(self, recurs: bool, feed_forward: int) -> bool:
        """Whether a block has no attention, even if it has KV heads."""
        return (recurs and self.where is not Recurs.BESIDE_ATTENTION) or (self.one_layer_a_block and feed_forward > 0)


class Mtp(NamedTuple):
    """Multi-token prediction layers. The `mtp` scope lists their tensors."""

    mandatory: bool = False
    """llama.cpp refuses a file that counts them and lacks them."""
    own_layout: bool = False
    """They are unlike the other blocks, so only what the `mtp` scope lists is asked of them."""
    counted_only_if_present: bool = False
    """llama.cpp ignores nextn_predict_layers in a file that lacks them."""
