"""Compares a model's header with its architecture's record: what llama.cpp would miss, and what it has no place for."""

import re
from collections import defaultdict
from collections.abc import Collection, Iterable
from typing import NamedTuple, TypeAlias

from ..formats.model import Model
from ..formats.tensors import Shape
from ..quant.errors import UnsupportedError
from .names import place_of
from .needs import COMMON, Need, Needs, Scope
from .records import ARCHITECTURES, reads
from .structure import Block, Structure

Stack: TypeAlias = dict[int, dict[str, Shape]]
"""By block number, the shape of each part."""

_ROUTER = "ffn_gate_inp.weight"
# Whatever the architecture, a block with the first of these needs the second.
_PAIRS = [
    (f"ffn_{have}{kind}.weight", f"ffn_{need}{kind}.weight")
    for kind in ("", "_exps", "_shexp")
    for have, need in (("gate", "up"), ("up", "down"), ("down", "up"))
] + [("ffn_down_exps.weight", _ROUTER), (_ROUTER, "ffn_down_exps.weight")]
# Where an architecture may have one of these, it takes the place of the tensors listed for it.
_FUSED = {
    "attn_qkv.weight": ("attn_q.", "attn_k.", "attn_v."),
    "ffn_gate_up_exps.weight": ("ffn_gate_exps.", "ffn_up_exps."),
}
_CACHE_SCALES = ("attn_k.k_scale", "attn_v.v_scale")
_NUMBER = re.compile(r"(?<=\.)\d+(?=\.)")
# In these, no key says which blocks have experts.
_ROUTER_DECIDES = ("gemma4", "hy_v3", "jamba", "mimo2", "step35")
# Their MTP layers are unlike their other blocks, so only what `predicting` lists is asked of them.
OWN_PREDICTORS = ("dots3note", "exaone-moe", "glm5-next", "nemotron_h", "nemotron_h_moe", "xing4_0")


class Mismatch(NamedTuple):
    """Names of tensors."""

    missing: list[str]
    unexpected: list[str]


def require_loadable(model: Model) -> None:
    """Refuses a converted model that lacks a key or a tensor which llama.cpp requires of its architecture."""
    is_model = model.format == "gguf" and str(model.metadata.get("general.type", "model")) == "model"
    if not (is_model and model.tensors and model.architecture in ARCHITECTURES):
        return
    structure = Structure(model)
    needs = ARCHITECTURES[model.architecture]
    cause = f"llama.cpp needs it in a {model.architecture} model"
    if keys := missing_keys(model, structure):
        raise UnsupportedError.of("bad-config", structure.key(keys[0]), f"{cause}, and the config does not give it")
    outside, inside = outside_blocks(model, structure, needs), in_blocks(stacks_of(model)["blk"], structure, needs)
    if names := outside.missing + inside.missing:
        raise UnsupportedError.of("missing-tensor", names[0], f"{cause}, and the checkpoint does not have it")


def missing_keys(model: Model, structure: Structure) -> list[str]:
    needs = ARCHITECTURES.get(structure.architecture, COMMON)
    needed = sorted(need.name for need in needs if need.scope is Scope.KEYS and need.required)
    return [name for name in needed if structure.key(name) not in model.metadata]


def stacks_of(model: Model) -> dict[str, Stack]:
    stacks: dict[str, Stack] = defaultdict(lambda: defaultdict(dict))
    for name, tensor in model.tensors.items():
        if place := place_of(name):
            stacks[place.stack][place.block][place.part] = tensor.shape
    return stacks


def _applies(need: Need, structure: Structure, block: int | None = None) -> bool:
    if need.when and not structure.number(need.when, block=block):
        return False
    return not (need.unless and structure.number(need.unless, block=block))


def outside_blocks(model: Model, structure: Structure, needs: Needs) -> Mismatch:
    own = [need for need in needs if need.scope is Scope.MODEL and _applies(need, structure)]
    # By the number in their names, which stands as N in the needs.
    numbered: dict[str, set[str]] = defaultdict(set, {"": set()})
    for name in model.tensors:
        if not (name.startswith("blk.") and (place := place_of(name)) and place.stack == "blk"):
            found = _NUMBER.search(name)
            numbered[found[0] if found else ""].add(_NUMBER.sub("N", name, count=1))
    missing, strays = [], []
    for number, names in numbered.items():
        wanted = [need for need in own if (".N." in need.name) == bool(number)]
        missing += [name.replace(".N.", f".{number}.") for name in _lacking(_required(wanted, names), names, wanted)]
        strays += [name.replace(".N.", f".{number}.") for name in _strays(names, wanted)]
    return Mismatch(missing, strays)


def in_blocks(stack: Stack, structure: Structure, needs: Needs) -> Mismatch:
    missing, strays = [], []
    for number, block in enumerate(structure.blocks if needs else ()):
        if parts := stack.get(number):
            scopes = _scopes(number, block, parts, structure, needs)
            own = [need for need in needs if need.scope in scopes and _applies(need, structure, number)]
            required = _required(own, parts) | {need for have, need in _PAIRS if have in parts}
            if Scope.PREDICTING in scopes and structure.architecture in OWN_PREDICTORS:
                required &= {need.name for need in own if need.scope is Scope.PREDICTING}
                own = [need for need in needs if need.scope not in (Scope.KEYS, Scope.MODEL)]
            missing += [f"blk.{number}.{part}" for part in _lacking(required, parts, own)]
            strays += [f"blk.{number}.{part}" for part in _strays(parts, own)]
    return Mismatch(missing, strays)


def _scopes(number: int, block: Block, parts: Collection[str], structure: Structure, needs: Needs) -> set[Scope]:
    routes = _routes(number, parts, structure, needs)
    feeds = bool(block.feed_forward) or not structure.architecture.startswith("nemotron_h")
    applies = {
        Scope.BLOCKS: True,
        Scope.LATER: number > 0,
        Scope.ATTENDING: block.attends,
        Scope.CACHING: block.attends and block.cached and not structure.borrows_cache(number),
        Scope.RECURRING: block.recurs,
        Scope.DENSE: feeds and not routes,
        Scope.ROUTING: feeds and routes,
        Scope.PREDICTING: structure.is_predictor(number),
    }
    return {scope for scope, does in applies.items() if does}


def _routes(number: int, parts: Collection[str], structure: Structure, needs: Needs) -> bool:
    """Whether llama.cpp takes the block to have experts."""
    architecture, scopes = structure.architecture, {need.scope for need in needs}
    if architecture in _ROUTER_DECIDES:
        return _ROUTER in parts
    if not {Scope.DENSE, Scope.ROUTING} <= scopes:
        return Scope.ROUTING in scopes
    if reads(architecture, "leading_dense_block_count"):
        leads = number < structure.number("leading_dense_block_count")
        return not leads and (architecture != "k2-horizon" or structure.expert_count > 0)
    if reads(architecture, "interleave_moe_layer_step"):
        return (step := structure.number("interleave_moe_layer_step")) > 0 and (number + 1) % step == 0
    if architecture == "nomic-bert-moe":
        return (step := structure.number("moe_every_n_layers")) > 0 and number % step == 1
    return structure.expert_count > 0


def _required(needs: Iterable[Need], present: Collection[str]) -> set[str]:
    return {need.name for need in needs if need.required or not need.companions.isdisjoint(present)}


def _lacking(wanted: set[str], parts: Collection[str], needs: Iterable[Need]) -> list[str]:
    optional = {need.name for need in needs if not need.required}
    excused = tuple(
        start for fused, starts in _FUSED.items() if fused in parts and fused in optional for start in starts
    )
    return sorted(part for part in wanted if part not in parts and not part.startswith(excused))


def _strays(parts: Collection[str], needs: Iterable[Need]) -> list[str]:
    loaded = {need.name for need in needs}
    for fused, starts in _FUSED.items():
        if fused in parts and fused in loaded:
            loaded -= {f"{start}weight" for start in starts}
    return sorted(part for part in parts if part not in loaded and not _is_scale(part, parts))


def _is_scale(part: str, parts: Collection[str]) -> bool:
    """NVFP4 and FP8 weights have these beside them, in any architecture."""
    stem, _, ending = part.rpartition(".")
    return part in _CACHE_SCALES or (ending in ("scale", "input_scale") and f"{stem}.weight" in parts)
