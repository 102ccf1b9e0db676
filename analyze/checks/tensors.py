"""Blocks and tensors that are missing, or that should not be there."""

from collections import Counter, defaultdict
from collections.abc import Collection, Iterator
from typing import TypeAlias

from ...formats.model import Model
from ...formats.tensors import Shape
from ..names import place_of
from ..structure import MAX_BLOCKS, Block, Structure
from .architectures import ARCHITECTURES, STAND_INS, Needs, Scope
from .findings import REMAKE, Finding, edit, error, warning

Stack: TypeAlias = dict[int, dict[str, Shape]]
"""By block number, the shape of each part."""

_ROUTER = "ffn_gate_inp.weight"
# Whatever the architecture, a block with the first of these needs the second.
_PAIRS = [
    (f"ffn_{have}{kind}.weight", f"ffn_{need}{kind}.weight")
    for kind in ("", "_exps", "_shexp")
    for have, need in (("gate", "up"), ("up", "down"), ("down", "up"))
] + [("ffn_down_exps.weight", _ROUTER), (_ROUTER, "ffn_down_exps.weight")]
# The blocks of these differ for reasons that their sizes do not show.
_UNEVEN = ("gemma4", "modern-bert")
_PREDICTORS_OPTIONAL = ("glm-dsa",)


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
    for scope, name in sorted(needs, key=str):
        if scope is Scope.MODEL and name not in model.tensors:
            yield error(name, "it is missing")
    stacks = stacks_of(model)
    if "blk" not in stacks and not any(scope is Scope.BLOCKS or scope is Scope.ATTENDING for scope, _ in needs):
        yield from check_numbering(model) if needs else ()
    elif 0 < structure.block_count <= MAX_BLOCKS:
        yield from _check_count(stacks["blk"], structure)
        yield from _check_parts(stacks["blk"], structure, needs)


def _missing_blocks(name: str, stack: Collection[int], count: int, remedy: str = REMAKE) -> Iterator[Finding]:
    if missing := [number for number in range(count) if number not in stack]:
        others = f", and so are {len(missing) - 1} more blocks" if missing[1:] else ""
        yield error(f"{name}.{missing[0]}", f"the whole block is missing{others}", remedy)


def _check_count(stack: Stack, structure: Structure) -> Iterator[Finding]:
    key, count = structure.key("block_count"), structure.block_count
    trunk = count - structure.predictor_count
    recount = f"{REMAKE}; if blocks were removed on purpose, {edit('set', f'{key}={len(stack)}')}"
    # A draft model may hold the predictors alone.
    if not stack or min(stack) != trunk:
        needed = trunk if structure.architecture in _PREDICTORS_OPTIONAL else count
        is_gapless = 0 <= max(stack, default=-1) < len(stack)
        yield from _missing_blocks("blk", stack, needed, recount if is_gapless else REMAKE)
    if stack and max(stack) >= count:
        yield error(f"blk.{max(stack)}", f"{key} is only {count}", edit("set", f"{key}={max(stack) + 1}"))


def _check_parts(stack: Stack, structure: Structure, needs: Needs) -> Iterator[Finding]:
    for group in peer_groups(stack, structure):
        counts = Counter(part for number in group for part in stack[number])
        usual = {part for part, count in counts.items() if 2 * count >= len(group)}
        for number in group:
            parts = stack[number]
            required = _required(structure.blocks[number], parts, needs) if needs else set()
            for part in _lacking(required, parts):
                yield error(f"blk.{number}.{part}", "it is missing")
            for part in _lacking(usual - required, parts) if structure.architecture not in _UNEVEN else ():
                yield warning(f"blk.{number}.{part}", "it is missing, though other blocks of this kind have it")


def _required(block: Block, parts: Collection[str], needs: Needs) -> set[str]:
    applies = {Scope.BLOCKS: True, Scope.ATTENDING: block.attends, Scope.RECURRING: block.recurs}
    return {name for scope, name in needs if applies.get(scope)} | {need for have, need in _PAIRS if have in parts}


def _lacking(wanted: set[str], parts: Collection[str]) -> list[str]:
    excused = tuple(prefix for stand_in, prefixes in STAND_INS.items() if stand_in in parts for prefix in prefixes)
    return sorted(part for part in wanted if part not in parts and not part.startswith(excused))
