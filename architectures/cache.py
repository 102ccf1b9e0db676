"""How many values llama.cpp keeps between the tokens of one sequence: the KV cache, and recurrent state."""

from collections.abc import Callable
from typing import NamedTuple

from .hparams import Block, HParams

_CELL_MULTIPLE = 256
MICRO_BATCH = 512


def padded(tokens: int) -> int:
    return tokens + -tokens % _CELL_MULTIPLE


def cells(block: Block, context: int) -> int:
    """For how many tokens a block's KV cache has room."""
    return padded(min(context, block.window + MICRO_BATCH) if block.window else context)


def all_but_mtp(hparams: HParams) -> int:
    return hparams.depth or hparams.block_count  # a draft model has only MTP layers


def keys_and_values(hparams: HParams, block: Block, context: int) -> int:
    # MLA reads its values out of the cached keys.
    value_length = 0 if hparams.is_mla else block.value_length
    each = 0 if hparams.borrows_cache(block.number) else block.kv_heads * (block.key_length + value_length)
    vectors = hparams.architecture.cache.indexer_vectors(hparams, block)
    if vectors and hparams.number("attention.indexer.top_k"):
        # Without MLA, llama.cpp also allocates values for the indexer, which it never uses.
        each += vectors * hparams.number("attention.indexer.key_length") + value_length
    return cells(block, context) * each


def where_indexed(hparams: HParams, block: Block) -> int:
    """One vector in each block that attention.indexer.types marks, or in all if there is no such key."""
    return min(hparams.number("attention.indexer.types", 1, block.number), 1)


def indexer_scores(hparams: HParams) -> int:
    return min(hparams.number("attention.indexer.top_k"), 1)


def all_scores(hparams: HParams) -> int:
    """Without flash attention there is one for each head, and the mask is twice as wide."""
    return hparams.largest("attention.head_count") + 1


def recurrent_state(hparams: HParams, block: Block) -> int:
    """The last inputs, for a token shift or a convolution, and the state itself. The keys tell the kind of layer."""
    if not block.recurs:
        return 0
    number = hparams.number
    remembered = max(number("ssm.conv_kernel") - 1, 0)
    if head := number("wkv.head_size"):
        return hparams.width * (number("token_shift_count", 2) + head)
    if kernel := number("shortconv.l_cache"):
        return hparams.width * (kernel - 1)
    if head := number("kda.head_dim"):
        return block.heads * head * (3 * remembered + head)
    inner, state = number("ssm.inner_size"), number("ssm.state_size")
    return remembered * (inner + 2 * number("ssm.group_count") * state) + state * inner


class Cache(NamedTuple):
    block_count: Callable[[HParams], int] = all_but_mtp
    """How many blocks, from the first, keep anything."""
    kv_values: Callable[[HParams, Block, int], int] = keys_and_values
    """Of a block with attention, for a context of so many tokens."""
    indexer_vectors: Callable[[HParams, Block], int] = lambda *_: 0
    """Sparse attention also caches so many vectors of the indexer's key length for each token."""
    state_values: Callable[[HParams, Block], int] = recurrent_state
    """Of any block, whatever the context."""
    scores: Callable[[HParams], int] = indexer_scores
    """How many values a layer computes at once for each pair of a token and a cell. Flash attention needs none."""


NONE = Cache(block_count=lambda _: 0)
"""For models that see their whole input at once, as encoders do."""
