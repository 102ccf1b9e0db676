"""Reports on files that were written, or would be."""

from dataclasses import asdict
from typing import Any

from .. import CalibrationCost, Output, Result
from .terminal import format_shape, format_size, print_result, say, table


def report(result: Result, *, as_json: bool = False) -> None:
    if as_json:
        outputs = list(map(_as_json, result.outputs))
        cost = {"calibration": asdict(result.calibration)} if result.calibration else {}
        print_result({"outputs": outputs, "source_size": result.source_size, "written": result.written, **cost})
        return
    for output in result.outputs:
        if not result.written:
            _print_plan(output)
        shards = f" in {len(output.paths)} shards" if len(output.paths) > 1 else ""
        exact = "" if result.written else f" ({output.size} bytes)"
        size = f"{format_size(output.size)}{exact}{shards}"
        say(f"{output.path}: {output.type}, {size}, {output.bits_per_weight:.2f} bits per weight")
    if result.calibration:
        _print_cost(result.calibration)


def report_compression(result: Result) -> None:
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


def _print_cost(cost: CalibrationCost) -> None:
    minutes = cost.seconds / 60
    time = f"{minutes / 60:.1f} h" if minutes >= 100 else f"{max(1, minutes):.0f} min"
    say(f"calibration: about {format_size(cost.memory)} of memory, {format_size(cost.scratch)} of scratch disk, {time}")


def _print_plan(output: Output) -> None:
    rows = [
        (t.name, format_shape(t.shape), t.source_type, t.type, format_size(t.nbytes), t.reason) for t in output.tensors
    ]
    table(("tensor", "shape", "from", "to", "size", "why"), rows, right={4})
