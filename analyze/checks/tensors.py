"""Blocks and tensors that are missing, or that should not be there."""

import re
from collections import Counter, defaultdict
from collections.abc import Collection, Iterable, Iterator, Sequence
from typing import TypeAlias

from ...architectures.names import place_of
from ...architectures.needs import Need, Needs, Scope
from ...architectures.records import ARCHITECTURES, reads
from ...architectures.structure import MAX_BLOCKS, Block, Structure
from ...formats.gguf import keys
from ...formats.model import Model
from ...formats.tensors import Shape
from .findings import REMAKE, Finding, edit, error, warning
from .ollama import TOWERS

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
# The blocks of these differ for reasons that their sizes do not show.
_UNEVEN = (
    "deepseek4", "dots3note", "gemma4", "glm-dsa", "glm5-next", "hy_v4", "k2-horizon", "kimi-k31", "lfm2", "limite",
    "minimax-m3", "mistral-large4", "modern-bert", "ricursive",
)  # fmt: skip
# Their MTP layers are unlike their other blocks, so only what `predicting` lists is asked of them.
OWN_PREDICTORS = ("dots3note", "exaone-moe", "glm5-next", "nemotron_h", "nemotron_h_moe", "xing4_0")
_PREDICTORS_REQUIRED = ("bailingmoe2", "exaone-moe", "exaone4", "glm4")


def stacks_of(model: Model) -> dict[str, Stack]:
    stacks: dict[str, Stack] = defaultdict(lambda: defaultdict(dict))
    for name, tensor in model.tensors.items():
        if place := place_of(name):
            stacks[place.stack][place.block][place.part] = tensor.shape
    return stacks


def peer_groups(stack: Stack, structure: Structure) -> list[list[int]]:
    """The numbers of the blocks that should be alike."""
    groups = defaultdict(list)
    for number, block in enumerate(structure.blocks[: max(structure.block_count - structure.predictor_count, 0)]):
        if number in stack:
            groups[block, _ROUTER in stack[number]].append(number)
    return list(groups.values())


def check_numbering(model: Model) -> Iterator[Finding]:
    for name, stack in stacks_of(model).items():
        if max(stack) < MAX_BLOCKS:
            yield from _missing_blocks(name, stack, max(stack))


def check(model: Model) -> Iterator[Finding]:
    structure = Structure(model)
    needs = ARCHITECTURES.get(structure.architecture, frozenset())
    yield from _check_outside_blocks(model, structure, needs) if needs else ()
    stacks = stacks_of(model)
    if "blk" not in stacks and all(need.scope in (Scope.KEYS, Scope.MODEL) for need in needs):
        yield from check_numbering(model) if needs else ()
    elif 0 < structure.block_count <= MAX_BLOCKS:
        yield from _check_count(stacks["blk"], structure, needs)
        yield from _check_parts(stacks["blk"], structure, needs)


def _applies(need: Need, structure: Structure, block: int | None = None) -> bool:
    if need.when and not structure.number(need.when, block=block):
        return False
    return not (need.unless and structure.number(need.unless, block=block))


def _check_outside_blocks(model: Model, structure: Structure, needs: Needs) -> Iterator[Finding]:
    own = [need for need in needs if need.scope is Scope.MODEL and _applies(need, structure)]
    # By the number in their names, which stands as N in the needs.
    numbered: dict[str, set[str]] = defaultdict(set, {"": set()})
    for name in model.tensors:
        if not (name.startswith("blk.") and (place := place_of(name)) and place.stack == "blk"):
            found = _NUMBER.search(name)
            numbered[found[0] if found else ""].add(_NUMBER.sub("N", name, count=1))
    strays = []
    for number, names in numbered.items():
        wanted = [need for need in own if (".N." in need.name) == bool(number)]
        for name in _lacking(_required(wanted, names), names, wanted):
            yield error(name.replace(".N.", f".{number}."), "it is missing")
        strays += [name.replace(".N.", f".{number}.") for name in _strays(names, wanted)]
    # Those of Ollama's layout have a finding of their own.
    is_ollamas = keys.MODEL in model.metadata and structure.block_count
    yield from _stray_finding([name for name in strays if not (is_ollamas and name.startswith(TOWERS))], structure)


def _missing_blocks(name: str, stack: Collection[int], count: int, remedy: str = REMAKE) -> Iterator[Finding]:
    if missing := [number for number in range(count) if number not in stack]:
        others = f", and so are {len(missing) - 1} more blocks" if missing[1:] else ""
        yield error(f"{name}.{missing[0]}", f"the whole block is missing{others}", remedy)


def _check_count(stack: Stack, structure: Structure, needs: Needs) -> Iterator[Finding]:
    key, count = structure.key("block_count"), structure.block_count
    trunk = count - structure.predictor_count
    recount = f"{REMAKE}; if blocks were removed on purpose, {edit('set', f'{key}={len(stack)}')}"
    # A draft model may hold the predictors alone.
    if not stack or min(stack) != trunk:
        needed = count if structure.architecture in _PREDICTORS_REQUIRED else trunk
        is_gapless = 0 <= max(stack, default=-1) < len(stack)
        yield from _missing_blocks("blk", stack, needed, recount if is_gapless else REMAKE)
        if needed < count and max(stack, default=-1) == trunk - 1:
            cause = "the MTP layers that it counts are not in the file, which older builds of llama.cpp refuse"
            yield warning(structure.key("nextn_predict_layers"), cause, f"use a current llama.cpp, or {REMAKE}")
    if stack and max(stack) >= count:
        yield error(f"blk.{max(stack)}", f"{key} is only {count}", edit("set", f"{key}={max(stack) + 1}"))
    elif needs and trunk in stack and all(need.scope is not Scope.PREDICTING for need in needs):
        key = structure.key("nextn_predict_layers")
        yield error(key, f"llama.cpp loads no MTP layers for {structure.architecture}", edit("remove", key))


def _check_parts(stack: Stack, structure: Structure, needs: Needs) -> Iterator[Finding]:
    strays, missing = [], set()
    for number, block in enumerate(structure.blocks if needs else ()):
        if parts := stack.get(number):
            scopes = _scopes(number, block, parts, structure, needs)
            own = [need for need in needs if need.scope in scopes and _applies(need, structure, number)]
            required = _required(own, parts) | {need for have, need in _PAIRS if have in parts}
            if Scope.PREDICTING in scopes and structure.architecture in OWN_PREDICTORS:
                required &= {need.name for need in own if need.scope is Scope.PREDICTING}
                own = [need for need in needs if need.scope not in (Scope.KEYS, Scope.MODEL)]
            for name in (f"blk.{number}.{part}" for part in _lacking(required, parts, own)):
                missing.add(name)
                yield error(name, "it is missing")
            strays += [f"blk.{number}.{part}" for part in _strays(parts, own)]
    yield from _stray_finding(strays, structure)

    for group in peer_groups(stack, structure) if structure.architecture not in _UNEVEN else ():
        counts = Counter(part for number in group for part in stack[number])
        usual = {part for part, count in counts.items() if 2 * count >= len(group)}
        for number in group:
            for part in _lacking(usual, stack[number], needs):
                if f"blk.{number}.{part}" not in missing:
                    yield warning(f"blk.{number}.{part}", "it is missing, though other blocks of this kind have it")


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


def _stray_finding(names: Sequence[str], structure: Structure) -> Iterator[Finding]:
    if names:
        others = f", nor for {len(names) - 1:,} more" if names[1:] else ""
        cause = f"llama.cpp has no place for it in this {structure.architecture} model{others}, and so refuses the file"
        yield error(names[0], cause, f"correct the metadata if it is wrong, use a newer llama.cpp, or {REMAKE}")
