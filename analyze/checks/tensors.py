"""Blocks and tensors that are missing, or that should not be there."""

from collections import Counter, defaultdict
from collections.abc import Collection, Iterator, Sequence

from ...architectures import conformance
from ...architectures.conformance import Stack, stacks_of
from ...architectures.experts import ROUTER
from ...architectures.hparams import MAX_BLOCKS, HParams
from ...architectures.records import hparams_of
from ...architectures.requirements import Scope
from ...formats.gguf import keys
from ...formats.model import Model
from .findings import REMAKE, Finding, edit, error, warning
from .ollama import TOWERS


def peer_groups(stack: Stack, hparams: HParams) -> list[list[int]]:
    """The numbers of the blocks that should be alike."""
    groups = defaultdict(list)
    for block in hparams.blocks[: max(hparams.depth, 0)]:
        if block.number in stack:
            groups[block._replace(number=0), ROUTER in stack[block.number]].append(block.number)
    return list(groups.values())


def check_numbering(model: Model) -> Iterator[Finding]:
    for name, stack in stacks_of(model).items():
        if max(stack) < MAX_BLOCKS:
            yield from _missing_blocks(name, [number for number in range(max(stack)) if number not in stack])


def check(model: Model) -> Iterator[Finding]:
    hparams, stacks = hparams_of(model), stacks_of(model)
    is_listed = not hparams.architecture.is_partial
    if is_listed:
        missing, unexpected = conformance.outside_blocks(model, hparams)
        if keys.MODEL in model.metadata and hparams.block_count:  # Ollama's layout has a finding of its own
            unexpected = [name for name in unexpected if not name.startswith(TOWERS)]
        yield from _mismatches(missing, unexpected, hparams)
    if "blk" not in stacks and not conformance.has_blocks(hparams):
        yield from check_numbering(model) if is_listed else ()
    elif 0 < hparams.block_count <= MAX_BLOCKS:
        stack = stacks["blk"]
        yield from _check_count(stack, hparams)
        missing, unexpected = conformance.in_blocks(stack, hparams) if is_listed else ([], [])
        yield from _mismatches(missing, unexpected, hparams)
        if not hparams.architecture.uneven_blocks:
            yield from _check_peers(stack, hparams, reported=set(missing))


def _mismatches(missing: Sequence[str], unexpected: Sequence[str], hparams: HParams) -> Iterator[Finding]:
    for name in missing:
        yield error("missing-tensor", name, "it is missing")
    if unexpected:
        others = f", nor for {len(unexpected) - 1:,} more" if unexpected[1:] else ""
        name = hparams.architecture.name
        cause = f"llama.cpp has no place for it in this {name} model{others}, and so refuses the file"
        remedy = f"correct the metadata if it is wrong, use a newer llama.cpp, or {REMAKE}"
        yield error("unexpected-tensor", unexpected[0], cause, remedy)


def _missing_blocks(name: str, missing: Sequence[int], remedy: str = REMAKE) -> Iterator[Finding]:
    if missing:
        others = f", and so are {len(missing) - 1} more blocks" if missing[1:] else ""
        yield error("missing-tensor", f"{name}.{missing[0]}", f"the whole block is missing{others}", remedy)


def _check_count(stack: Stack, hparams: HParams) -> Iterator[Finding]:
    architecture, count, last = hparams.architecture, hparams.block_count, max(stack, default=-1)
    count_key, mtp_key = hparams.key("block_count"), hparams.key("nextn_predict_layers")
    recount = f"{REMAKE}; if blocks were removed on purpose, {edit('set', f'{count_key}={len(stack)}')}"
    is_gapless = 0 <= last < len(stack)
    yield from _missing_blocks("blk", conformance.missing_blocks(stack, hparams), recount if is_gapless else REMAKE)
    if hparams.mtp_layers and not architecture.mtp.mandatory and last == hparams.depth - 1:
        cause = "the MTP layers that it counts are not in the file, which older builds of llama.cpp refuse"
        yield warning("runtime-differs", mtp_key, cause, f"use a current llama.cpp, or {REMAKE}")
    if last >= count:
        remedy = edit("set", f"{count_key}={last + 1}")
        yield error("unexpected-tensor", f"blk.{last}", f"{count_key} is only {count}", remedy)
    elif hparams.depth in stack and not architecture.is_partial and Scope.MTP not in architecture.scopes:
        cause = f"llama.cpp loads no MTP layers for {architecture.name}"
        yield error("bad-metadata", mtp_key, cause, edit("remove", mtp_key))


def _check_peers(stack: Stack, hparams: HParams, reported: Collection[str]) -> Iterator[Finding]:
    for group in peer_groups(stack, hparams):
        counts = Counter(part for number in group for part in stack[number])
        usual = {part for part, count in counts.items() if 2 * count >= len(group)}
        for number in group:
            for part in conformance.lacking(usual, stack[number], hparams.architecture.loads):
                if (name := f"blk.{number}.{part}") not in reported:
                    yield warning("missing-tensor", name, "it is missing, though other blocks of this kind have it")
