"""Reports on files that were written, or would be."""

from .. import Output, Result
from .terminal import complain, format_shape, format_size, say, table


def report(result: Result) -> None:
    for output in result.outputs:
        if not result.written:
            _print_plan(output)
        if fallbacks := [tensor.type for tensor in output.tensors if tensor.fell_back]:
            complain(
                "warning",
                f"{output.type}: {len(fallbacks)} of {len(output.tensors)} tensors have rows that do not fit their "
                f"type and get a fallback type ({', '.join(sorted(set(fallbacks)))}), "
                f"which makes {output.bits_per_weight:.2f} bits per weight",
            )
        shards = f" in {len(output.paths)} shards" if len(output.paths) > 1 else ""
        exact = "" if result.written else f" ({output.size} bytes)"
        size = f"{format_size(output.size)}{exact}{shards}"
        say(f"{output.path}: {output.type}, {size}, {output.bits_per_weight:.2f} bits per weight")


def report_compression(result: Result) -> None:
    (output,) = result.outputs
    say(f"size: {format_size(result.source_size)} before, {format_size(output.size)} after, ratio {result.ratio:.2f}")
    if total := sum(output.histogram):
        say("histogram: " + " ".join(f"{count / total:.3f}" for count in output.histogram))


def _print_plan(output: Output) -> None:
    rows = [
        (t.name, format_shape(t.shape), t.source_type, t.type, format_size(t.nbytes), t.reason) for t in output.tensors
    ]
    table(("tensor", "shape", "from", "to", "size", "why"), rows, right={4})
