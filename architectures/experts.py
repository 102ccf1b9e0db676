"""Mixtures of experts: which blocks have them, and the lengths that llama.cpp derives for them."""

from collections.abc import Callable, Collection
from typing import NamedTuple

from .hparams import HParams
from .requirements import Scope

ROUTER = "ffn_gate_inp.weight"
SHARED_LENGTH = "expert_shared_feed_forward_length"


def by_keys(hparams: HParams, block: int, tensors: Collection[str]) -> bool:
    """As the keys in the architecture's record say."""
    architecture = hparams.architecture
    if not {Scope.DENSE, Scope.MOE} <= architecture.scopes:
        return Scope.MOE in architecture.scopes
    if architecture.reads("leading_dense_block_count"):
        return block >= hparams.number("leading_dense_block_count")
    if architecture.reads("interleave_moe_layer_step"):
        return (step := hparams.number("interleave_moe_layer_step")) > 0 and (block + 1) % step == 0
    return hparams.expert_count > 0


def by_router(hparams: HParams, block: int, tensors: Collection[str]) -> bool:
    return ROUTER in tensors


def shared_count(hparams: HParams) -> int:
    return hparams.number("expert_shared_count") or 1


def counted(hparams: HParams) -> int:
    """Whatever length the file states."""
    return hparams.expert_length * shared_count(hparams)


def stated_or_counted(hparams: HParams) -> int:
    return hparams.number(SHARED_LENGTH) or counted(hparams)


def stated_or_one_expert(hparams: HParams) -> int:
    return hparams.number(SHARED_LENGTH) or hparams.expert_length


def stated_or_feed_forward(hparams: HParams) -> int:
    return hparams.number(SHARED_LENGTH) or hparams.number("feed_forward_length", block=0)


class Experts(NamedTuple):
    in_block: Callable[[HParams, int, Collection[str]], bool] = by_keys
    """Whether llama.cpp takes a block to have experts, given its number and its tensors."""
    shared_length: Callable[[HParams], int] = stated_or_counted
    """Of all the shared experts together."""
    divide_feed_forward: bool = False
    """If the file states no length for an expert, those in use share feed_forward_length. Otherwise each has it."""
    one_is_none: bool = False
    """An expert_count of 1 means a dense model."""
