"""Maps of a model: a column for each block, a row for each part, and a coloured cell for each tensor."""

import math
from collections import defaultdict
from collections.abc import Collection, Iterable, Mapping, Sequence
from typing import TYPE_CHECKING, NamedTuple

from ...frontend import Place, TensorType, place_of
from ...models import TensorInfo
from ..terminal import format_shape, format_size
from ..wording import format_error

if TYPE_CHECKING:
    from ...frontend import TensorDifference

# From few bits to many. The types of a file are spread over this, so that even neighbours are easy to tell apart.
_RAMP = ("#c2453d", "#e8833a", "#e3b93c", "#6fb360", "#2a9d9a", "#3f7fc4", "#6a5bc0", "#a866b8")
_FLOAT_COLOURS = {"F32": "#c3c9d3", "F16": "#8f9aac", "BF16": "#6b778c"}
_HEAT = ("#fbe9c6", "#f8cd8b", "#f2a35e", "#e2703f", "#bd4133", "#82203a")
_UNMEASURED = "#3f7fc4"
_MOST_LABELS = 32


class Cell(NamedTuple):
    row: int
    column: int
    colour: str
    hint: str


class Map(NamedTuple):
    stack: str
    parts: list[str]
    labels: list[str]
    """For each column, its block's number or nothing."""
    cells: list[Cell]
    bars: list[list[tuple[str, float]]]
    """For each column, the colours and heights, in percent, of a stacked bar. There may be none."""
    tallest: int


class _Mark(NamedTuple):
    name: str
    colour: str
    hint: str
    amount: int = 0


def type_colours(names: Collection[str]) -> dict[str, str]:
    bits = {type.name: type.bits_per_weight for type in TensorType}
    ordered = sorted(names, key=lambda name: bits.get(name, 0))
    others = [name for name in ordered if name not in _FLOAT_COLOURS]
    ramp = _RAMP if len(others) > 5 else _RAMP[1:-2]
    step = (len(ramp) - 1) / max(len(others) - 1, 1)
    colours = {name: ramp[-1 - round(step * rank)] for rank, name in enumerate(reversed(others))} | _FLOAT_COLOURS
    return {name: colours[name] for name in ordered}


def of_types(tensors: Iterable[TensorInfo], colours: Mapping[str, str]) -> list[Map]:
    return _maps(
        _Mark(t.name, colours[t.type], f"{t.type}, {format_shape(t.shape)}, {format_size(t.nbytes)}", t.nbytes)
        for t in tensors
    )


def of_errors(tensors: Sequence["TensorDifference"]) -> tuple[list[Map], dict[str, str]]:
    """The maps and their legend."""
    worst = max((t.error for t in tensors if t.error and math.isfinite(t.error)), default=1.0)
    limits = {colour: worst * (step / len(_HEAT)) for step, colour in enumerate(_HEAT, 1)}
    marks = []
    for tensor in tensors:
        hint = f"{tensor.type_a or 'absent'} to {tensor.type_b or 'absent'}"
        if (error := tensor.error) is None or math.isinf(error):
            marks.append(_Mark(tensor.name, _UNMEASURED, hint))
        else:
            colour = next(colour for colour, limit in limits.items() if error <= limit)
            marks.append(_Mark(tensor.name, colour, f"{hint}, {format_error(error)}"))
    legend = {f"up to {format_error(limit)}": colour for colour, limit in limits.items()}
    used = {mark.colour for mark in marks}
    return _maps(marks), {
        k: v for k, v in (legend | {"absent, reshaped or not finite": _UNMEASURED}).items() if v in used
    }


def _maps(marks: Iterable[_Mark]) -> list[Map]:
    stacks: dict[str, dict[Place, _Mark]] = defaultdict(dict)
    for mark in marks:
        if place := place_of(mark.name):
            stacks[place.stack][place] = mark
    return [_map(stack, placed) for stack, placed in stacks.items()]


def _map(stack: str, marks: Mapping[Place, _Mark]) -> Map:
    rows = {part: row for row, part in enumerate(sorted({place.part for place in marks}))}
    columns = {block: column for column, block in enumerate(sorted({place.block for place in marks}))}
    cells = [
        Cell(rows[p.part], columns[p.block], mark.colour, f"{mark.name}: {mark.hint}") for p, mark in marks.items()
    ]
    amounts: list[dict[str, int]] = [defaultdict(int) for _ in columns]
    for place, mark in marks.items():
        amounts[columns[place.block]][mark.colour] += mark.amount
    tallest = max(sum(column.values()) for column in amounts)
    bars = [[(c, 100 * amount / tallest) for c, amount in sorted(column.items())] for column in amounts if tallest]
    every = -(-len(columns) // _MOST_LABELS)
    labels = ["" if column % every else str(block) for block, column in columns.items()]
    return Map(stack, [part.removesuffix(".weight") for part in rows], labels, cells, bars, tallest)
