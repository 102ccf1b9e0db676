"""Tensors whose shapes disagree with the metadata, or with the same tensor in other blocks."""

from collections import Counter, defaultdict
from collections.abc import Iterator

from ...architectures import shapes as implied
from ...architectures.records import ARCHITECTURES
from ...architectures.structure import Structure
from ...formats.model import Model
from ...formats.tensors import Shape
from .findings import Finding, error, warning
from .tensors import OWN_PREDICTORS, peer_groups, stacks_of

_REMEDY = "correct the sizes in the metadata with `ggufsmith edit`, or convert the model again"
WITHOUT_SHAPES = ("wavtokenizer-dec",)


def check(model: Model) -> Iterator[Finding]:
    structure = Structure(model)
    is_known = structure.architecture in ARCHITECTURES
    stacks = stacks_of(model)
    stack = stacks["blk"]
    expected: dict[str, list[Shape]] = {}
    if is_known and structure.width and structure.blocks and structure.architecture not in WITHOUT_SHAPES:
        # The number of rows is checked against the vocabulary.
        embeddings = model.tensors.get("token_embd.weight") or model.tensors.get("output.weight")
        outer = implied.outside_blocks(structure, embeddings.row_count if embeddings else 0)
        expected = {name: shapes for name in model.tensors if (shapes := _allowed(name, outer))}
        for name in ("blk", "enc.blk", "dec.blk"):
            for number in stacks[name].keys() & range(len(structure.blocks)):
                inner = implied.in_block(number, structure.blocks[number], structure)
                is_own = structure.is_predictor(number) and structure.architecture in OWN_PREDICTORS
                parts = [part for part in stacks[name][number] if not is_own or part.startswith("nextn.")]
                expected |= {f"{name}.{number}.{part}": shapes for part in parts if (shapes := _allowed(part, inner))}
    for name, tensor in model.tensors.items():
        if name in expected and _trimmed(tensor.shape) not in map(_trimmed, expected[name]):
            yield error(name, f"its shape is {tensor.shape}, and the metadata implies {expected[name][0]}", _REMEDY)

    for group in peer_groups(stack, structure):
        peers: dict[str, dict[str, Shape]] = defaultdict(dict)
        for number in group:
            for part, shape in stack[number].items():
                name = f"blk.{number}.{part}"
                if _is_open(shape, expected.get(name)):
                    peers[part][name] = _trimmed(shape)
        for alike in peers.values():
            yield from _odd_ones(alike, is_known)


def _allowed(name: str, table: implied.Shapes) -> list[Shape]:
    if name.endswith(".bias"):
        stem = name.removesuffix(".bias")
        # A norm's bias has the shape of its weight.
        return [shape if len(shape) == 1 or "norm" in stem else shape[:-1] for shape in table.get(stem, ())]
    return table.get(name.removesuffix(".weight"), [])


def _is_open(shape: Shape, allowed: list[Shape] | None) -> bool:
    """Whether the metadata leaves a tensor's shape undecided, and has no quarrel with it."""
    return not allowed or (len(allowed) > 1 and _trimmed(shape) in map(_trimmed, allowed))


def _odd_ones(shapes: dict[str, Shape], is_known: bool) -> Iterator[Finding]:
    ((usual, _),) = Counter(shapes.values()).most_common(1)
    example = next(name for name, shape in shapes.items() if shape == usual)
    for name, shape in shapes.items():
        if shape != usual:
            yield (error if is_known else warning)(name, f"its shape is {shape}, and that of {example} is {usual}")


def _trimmed(shape: Shape) -> Shape:
    """Without leading ones, which ggml ignores."""
    return _trimmed(shape[1:]) if shape[:1] == (1,) else shape
