"""Tensors whose shapes disagree with the metadata, or with the same tensor in other blocks."""

from collections import Counter, defaultdict
from collections.abc import Iterator

from ...architectures.conformance import Stack, stacks_of
from ...architectures.hparams import HParams
from ...architectures.records import hparams_of
from ...architectures.shapes import Allowed
from ...formats.model import Model
from ...formats.tensors import Shape
from .findings import Finding, error, warning
from .tensors import peer_groups

_REMEDY = "correct the sizes in the metadata with `ggufsmith edit`, or convert the model again"


def check(model: Model) -> Iterator[Finding]:
    hparams, stacks = hparams_of(model), stacks_of(model)
    expected, stack = _implied(model, stacks, hparams), stacks["blk"]
    for name, tensor in model.tensors.items():
        if name in expected and _trimmed(tensor.shape) not in map(_trimmed, expected[name]):
            cause = f"its shape is {tensor.shape}, and the metadata implies {expected[name][0]}"
            yield error("wrong-shape", name, cause, _REMEDY)

    for group in peer_groups(stack, hparams):
        peers: dict[str, dict[str, Shape]] = defaultdict(dict)
        for number in group:
            for part, shape in stack[number].items():
                name = f"blk.{number}.{part}"
                if _is_open(shape, expected.get(name)):
                    peers[part][name] = _trimmed(shape)
        for alike in peers.values():
            yield from _odd_ones(alike, is_known=not hparams.architecture.is_partial)


def _implied(model: Model, stacks: dict[str, Stack], hparams: HParams) -> Allowed:
    """By a tensor's whole name, for those of which the record says anything."""
    architecture = hparams.architecture
    if architecture.is_partial or not (architecture.shapes and hparams.width and hparams.blocks):
        return {}
    # The number of rows is checked against the vocabulary.
    embeddings = model.tensors.get("token_embd.weight") or model.tensors.get("output.weight")
    outer = architecture.shapes.outside_blocks(hparams, embeddings.row_count if embeddings else 0)
    implied = {name: shapes for name in model.tensors if (shapes := _allowed(name, outer))}
    for name in ("blk", "enc.blk", "dec.blk"):
        for number in stacks[name].keys() & range(len(hparams.blocks)):
            inner = architecture.shapes.in_block(hparams, hparams.blocks[number])
            is_unlike = hparams.is_mtp(number) and architecture.mtp.own_layout
            parts = [part for part in stacks[name][number] if not is_unlike or part.startswith("nextn.")]
            implied |= {f"{name}.{number}.{part}": shapes for part in parts if (shapes := _allowed(part, inner))}
    return implied


def _allowed(name: str, table: Allowed) -> list[Shape]:
    if name.endswith(".bias"):
        stem = name.removesuffix(".bias")
        # A norm's bias has the shape of its weight.
        return [shape if len(shape) == 1 or "norm" in stem else shape[:-1] for shape in table.get(stem, ())]
    return table.get(name.removesuffix(".weight"), [])


def _is_open(shape: Shape, allowed: list[Shape] | None) -> bool:
    """Whether the metadata leaves a tensor's shape undecided, and has no quarrel with it."""
    return not allowed or (len(allowed) > 1 and _trimmed(shape) in map(_trimmed, allowed))


def _odd_ones(shapes: dict[str, Shape], *, is_known: bool) -> Iterator[Finding]:
    ((usual, _),) = Counter(shapes.values()).most_common(1)
    example = next(name for name, shape in shapes.items() if shape == usual)
    for name, shape in shapes.items():
        if shape != usual:
            report = error if is_known else warning
            yield report("wrong-shape", name, f"its shape is {shape}, and that of {example} is {usual}")


def _trimmed(shape: Shape) -> Shape:
    """Without leading ones, which ggml ignores."""
    return _trimmed(shape[1:]) if shape[:1] == (1,) else shape
