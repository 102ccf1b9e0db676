"""Reports on files that were written, or would be."""

from dataclasses import asdict
from typing import Any

from .. import CalibrationCost, Output, Result
from .terminal import format_shape, format_size, print_result, say, table


def report(result: Result, *, as_json: bool = False, with_compression: bool = False) -> None:
    if as_json:
        outputs = list(map(_as_json, result.outputs))
        cost = {"calibration": asdict(result.calibration)} if result.calibration else {}
        print_result({"outputs": outputs, "source_size": result.source_size, "written": result.written, **cost})
        return
    # Each plan fills several screens, so the lines that a reader compares also stand together, before them.
    if not result.written and len(result.outputs) > 1:
        for output in result.outputs:
            say(_line(output, exact=True))
        say()
    if with_compression:
        _print_compression(result)
    for output in result.outputs:
        if not result.written:
            _print_plan(output)
        say(_line(output, exact=not result.written))
    if result.calibration:
        print_cost(result.calibration)


def _line(output: Output, *, exact: bool) -> str:
    shards = f" in {len(output.paths)} shards" if len(output.paths) > 1 else ""
    size = format_size(output.size) + (f" ({output.size} bytes)" if exact else "") + shards
    line = f"{output.path}: {output.type}, {size}, {output.bits_per_weight:.2f} bits per weight"
    if memory := output.memory:
        context = f" with `--ctx-size {memory.context}`" if output.component == "text" else ""
        return f"{line}; needs {format_size(memory.needed)}{context}"
    return line


def _print_compression(result: Result) -> None:
    for output in result.outputs:
        which = f" in {output.type}" if len(result.outputs) > 1 else ""
        before, after, ratio = (
            format_size(result.source_size),
            format_size(output.size),
            result.source_size / output.size,
        )
        say(f"size{which}: {before} before, {after} after, ratio {ratio:.2f}")
        if total := sum(output.histogram):
            say("histogram: " + " ".join(f"{count / total:.3f}" for count in output.histogram))


def _as_json(output: Output) -> dict[str, Any]:
    return asdict(output) | {"paths": list(map(str, output.paths)), "bits_per_weight": output.bits_per_weight}


def print_cost(cost: CalibrationCost) -> None:
    minutes = cost.seconds / 60
    time = f"{minutes / 60:.1f} h" if minutes >= 100 else f"{max(1, minutes):.0f} min"
    say(f"calibration: about {format_size(cost.memory)} of memory, {format_size(cost.scratch)} of scratch disk, {time}")


def _print_plan(output: Output) -> None:
    rows = [
        (t.name, format_shape(t.shape), t.source_type, t.type, format_size(t.nbytes), t.reason) for t in output.tensors
    ]
    table(("tensor", "shape", "from", "to", "size", "why"), rows, right={4})
