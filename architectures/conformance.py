"""Compares a model's header with its architecture's record: what llama.cpp would miss, and what it has no place for."""

import re
from collections import defaultdict
from collections.abc import Collection, Iterable
from typing import NamedTuple, TypeAlias

from ..formats.model import Model
from ..formats.tensors import Shape
from ..quant.errors import UnsupportedError, note
from .architecture import Runtime
from .experts import ROUTER
from .hparams import Block, HParams
from .names import place_of
from .parts import COMMON
from .records import hparams_of, kind_of
from .requirements import Requirement, Scope
from .tokenizers.pre_tokenizers import OLDER_BUILD

Stack: TypeAlias = dict[int, dict[str, Shape]]
"""By block number, the shape of each tensor, under its name within the block."""

# Whatever the architecture, a block with the first of these needs the second.
_PAIRS = [
    (f"ffn_{have}{kind}.weight", f"ffn_{need}{kind}.weight")
    for kind in ("", "_exps", "_shexp")
    for have, need in (("gate", "up"), ("up", "down"), ("down", "up"))
] + [("ffn_down_exps.weight", ROUTER), (ROUTER, "ffn_down_exps.weight")]
# Where an architecture may have one of these, it takes the place of the tensors listed for it.
_FUSED = {
    "attn_qkv.weight": ("attn_q.", "attn_k.", "attn_v."),
    "ffn_gate_up_exps.weight": ("ffn_gate_exps.", "ffn_up_exps."),
    **{f"hc_{x}_down_inject.weight": (f"hc_{x}_down.", f"hc_{x}_inject.") for x in ("attn", "ffn")},
}
_CACHE_SCALES = ("attn_k.k_scale", "attn_v.v_scale")
_NUMBER = re.compile(r"(?<=\.)\d+(?=\.)")


class Mismatch(NamedTuple):
    """Names of tensors."""

    missing: list[str]
    unexpected: list[str]


def require_loadable(model: Model) -> None:
    """Refuses a converted model that lacks a key or a tensor which its record requires. It reads no weights.

    It also notes an architecture that older builds of llama.cpp lack. Whatever is not a GGUF model passes.
    """
    if model.format != "gguf" or kind_of(model) != "model":
        return
    hparams = hparams_of(model)
    architecture = hparams.architecture
    if architecture.runtime is Runtime.NEWER_LLAMA_CPP:
        cause = f"llama.cpp {OLDER_BUILD} does not know the architecture {architecture.name}"
        note("runtime-differs", "", cause, "use a current llama.cpp")
    if architecture.is_partial:
        return
    needed = f"llama.cpp needs it in a {architecture.name} model"
    if keys := missing_keys(hparams):
        raise UnsupportedError.of("bad-config", hparams.key(keys[0]), f"{needed}, and the config does not give it")
    stack = stacks_of(model)["blk"]
    names = outside_blocks(model, hparams).missing + in_blocks(stack, hparams).missing
    names += [f"blk.{number}" for number in missing_blocks(stack, hparams) if has_blocks(hparams)]
    if names:
        raise UnsupportedError.of("missing-tensor", names[0], f"{needed}, and the checkpoint does not have it")


def stacks_of(model: Model) -> dict[str, Stack]:
    """By what comes before the block numbers, such as `blk` or `v.blk`."""
    stacks: dict[str, Stack] = defaultdict(lambda: defaultdict(dict))
    for name, tensor in model.tensors.items():
        if place := place_of(name):
            stacks[place.stack][place.block][place.part] = tensor.shape
    return stacks


def missing_keys(hparams: HParams) -> list[str]:
    listed = COMMON | hparams.architecture.loads
    return sorted(key.name for key in listed if key.scope is Scope.KEYS and key.mandatory and not hparams.has(key.name))


def has_blocks(hparams: HParams) -> bool:
    """Whether the record lists tensors under `blk`."""
    return bool(hparams.architecture.scopes - {Scope.KEYS, Scope.MODEL})


def missing_blocks(stack: Stack, hparams: HParams) -> list[int]:
    if stack and min(stack) == hparams.depth:  # a draft model may hold the MTP layers alone
        return []
    count = len(hparams.blocks) if hparams.architecture.mtp.mandatory else min(hparams.depth, len(hparams.blocks))
    return [number for number in range(count) if number not in stack]


def outside_blocks(model: Model, hparams: HParams) -> Mismatch:
    listed = [each for each in hparams.architecture.loads if each.scope is Scope.MODEL and _applies(each, hparams)]
    # By the number in their names, which stands as N in the record.
    numbered: dict[str, set[str]] = defaultdict(set, {"": set()})
    for name in model.tensors:
        if not (name.startswith("blk.") and (place := place_of(name)) and place.stack == "blk"):
            found = _NUMBER.search(name)
            numbered[found[0] if found else ""].add(_NUMBER.sub("N", name, count=1))
    missing, unexpected = [], []
    for number, names in numbered.items():
        own = [each for each in listed if (".N." in each.name) == bool(number)]
        missing += [name.replace(".N.", f".{number}.") for name in lacking(_mandatory(own, names), names, own)]
        unexpected += [name.replace(".N.", f".{number}.") for name in _unexpected(names, own)]
    return Mismatch(missing, unexpected)


def in_blocks(stack: Stack, hparams: HParams) -> Mismatch:
    """Of the blocks that the model both counts and has."""
    architecture = hparams.architecture
    missing, unexpected = [], []
    for block in hparams.blocks:
        if not (parts := stack.get(block.number)):
            continue
        scopes = _scopes(block, parts, hparams)
        own = [each for each in architecture.loads if each.scope in scopes and _applies(each, hparams, block.number)]
        wanted = _mandatory(own, parts) | {need for have, need in _PAIRS if have in parts}
        if Scope.MTP in scopes and architecture.mtp.own_layout:
            wanted &= {each.name for each in own if each.scope is Scope.MTP}
            own = [each for each in architecture.loads if each.scope not in (Scope.KEYS, Scope.MODEL)]
        missing += [f"blk.{block.number}.{part}" for part in lacking(wanted, parts, own)]
        unexpected += [f"blk.{block.number}.{part}" for part in _unexpected(parts, own)]
    return Mismatch(missing, unexpected)


def lacking(wanted: set[str], present: Collection[str], listed: Iterable[Requirement]) -> list[str]:
    """Those wanted that are neither present nor part of a fused tensor."""
    optional = {each.name for each in listed if not each.mandatory}
    excused = tuple(
        start for fused, starts in _FUSED.items() if fused in present and fused in optional for start in starts
    )
    return sorted(name for name in wanted if name not in present and not name.startswith(excused))


def _applies(requirement: Requirement, hparams: HParams, block: int | None = None) -> bool:
    if requirement.when and not hparams.number(requirement.when, block=block):
        return False
    return not (requirement.unless and hparams.number(requirement.unless, block=block))


def _scopes(block: Block, parts: Collection[str], hparams: HParams) -> set[Scope]:
    recurrence = hparams.architecture.recurrence
    has_ffn = bool(block.feed_forward) or not (recurrence and recurrence.one_layer_a_block)
    has_experts = hparams.architecture.experts.in_block(hparams, block.number, parts)
    applies = {
        Scope.BLOCKS: True,
        Scope.AFTER_FIRST: block.number > 0,
        Scope.ATTENTION: block.attends,
        Scope.OWN_CACHE: block.attends and block.cached and not hparams.borrows_cache(block.number),
        Scope.RECURRENT: block.recurs,
        Scope.DENSE: has_ffn and not has_experts,
        Scope.MOE: has_ffn and has_experts,
        Scope.MTP: hparams.is_mtp(block.number),
    }
    return {scope for scope, does in applies.items() if does}


def _mandatory(listed: Iterable[Requirement], present: Collection[str]) -> set[str]:
    return {each.name for each in listed if each.mandatory or not each.companions.isdisjoint(present)}


def _unexpected(present: Collection[str], listed: Iterable[Requirement]) -> list[str]:
    loaded = {each.name for each in listed}
    for fused, starts in _FUSED.items():
        if fused in present and fused in loaded:
            loaded -= {f"{start}weight" for start in starts}
    return sorted(name for name in present if name not in loaded and not _is_scale(name, present))


def _is_scale(name: str, present: Collection[str]) -> bool:
    """NVFP4 and FP8 weights have these beside them, in any architecture."""
    stem, _, suffix = name.rpartition(".")
    return name in _CACHE_SCALES or (suffix in ("scale", "input_scale") and f"{stem}.weight" in present)
