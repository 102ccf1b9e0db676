"""Reports on files that were written, or would be."""

from .. import Output, Result
from .terminal import complain, format_shape, format_size, say, table


def report(result: Result) -> None:
    for output in result.outputs:
        if not result.written:
            _print_plan(output)
        if fallbacks := sum(tensor.fell_back for tensor in output.tensors):
            complain(
                "warning",
                f"{output.type}: {fallbacks} of {len(output.tensors)} tensors have rows that do not fit their type "
                f"and get a fallback type, which makes {output.bits_per_weight:.2f} bits per weight",
            )
        shards = f" in {len(output.paths)} shards" if len(output.paths) > 1 else ""
        exact = "" if result.written else f" ({output.size} bytes)"
        size = f"{format_size(output.size)}{exact}{shards}"
        say(f"{output.path}: {output.type}, {size}, {output.bits_per_weight:.2f} bits per weight")


def _print_plan(output: Output) -> None:
    rows = [
        (t.name, format_shape(t.shape), t.source_type, t.type, format_size(t.nbytes), t.reason) for t in output.tensors
    ]
    table(("tensor", "shape", "from", "to", "size", "why"), rows, right={4})
