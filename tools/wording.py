"""Results in words and rows of text, which the terminal and the HTML pages both show."""

import json
import math
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

from .. import Difference, Inspection, Memory, Summary, Written
from ..frontend import Attention, Experts, KeyDifference, Share, TensorDifference, Tokenizer
from .terminal import format_shape, format_size, say, table

_WIDTH = 80
_ITEMS = 6


class Table(NamedTuple):
    header: Sequence[str]
    rows: Sequence[Sequence[str]]
    right: Sequence[int] = ()
    """The columns that hold numbers."""

    def print(self) -> None:
        """With an empty line after it, and not at all if it has no rows."""
        if self.rows:
            table(self.header, self.rows, right=self.right)
            say()


def facts(inspection: Inspection) -> list[tuple[str, str]]:
    """The lines of the first screen. What the file does not state gets none."""
    model, summary = inspection.model, inspection.summary
    shards = f" in {len(model.files)} shards" if len(model.files) > 1 else ""
    kind = "" if summary.kind == "model" else f" {summary.kind}"
    lines = {
        "name": shorten(summary.name),
        "format": f"{model.format}{kind}, {format_size(model.size)}{shards}, {len(model.tensors):,} tensors",
        "architecture": _joined(
            shorten(summary.architecture),
            summary.blocks and f"{summary.blocks:,} blocks",
            summary.recurrent_blocks and f"{summary.recurrent_blocks} recurrent",
            summary.width and f"{summary.width:,} wide",
        ),
        "parameters": _joined(
            summary.parameters and format_count(summary.parameters),
            summary.experts and f"{format_count(summary.active_parameters)} active",
        ),
        "weights": _joined(summary.mix, summary.parameters and f"{summary.bits_per_weight:.2f} bits per weight"),
        "experts": summary.experts and _experts(summary.experts),
        "attention": summary.attention and _attention(summary.attention, summary.blocks),
        "context": summary.context and f"{summary.context:,} tokens",
        "tokenizer": summary.tokenizer and _tokenizer(summary.tokenizer),
        "special tokens": summary.tokenizer and _special_tokens(summary.tokenizer),
        "chat template": summary.tokenizer and model.format == "gguf" and _templates(summary),
        "memory": inspection.memory and _memory(inspection.memory),
    }
    return [(label, str(text)) for label, text in lines.items() if text]


def shares(heading: str, groups: Sequence[Share]) -> Table:
    total = max(sum(share.nbytes for share in groups), 1)
    rows = [
        (
            share.name,
            f"{share.tensors:,}",
            format_count(share.parameters),
            f"{share.bits_per_weight:.2f}",
            format_size(share.nbytes),
            f"{share.nbytes / total:.1%}",
        )
        for share in groups
    ]
    return Table((heading, "tensors", "parameters", "bits", "size", "share"), rows, range(1, 6))


def metadata(inspection: Inspection) -> Table:
    model = inspection.model
    rows = [(key, model.metadata_types[key], preview(value)) for key, value in model.metadata.items()]
    return Table(("key", "type", "value"), rows)


def tensors(inspection: Inspection) -> Table:
    header = ["tensor", "type", "shape", "size"]
    rows = [[t.name, t.type, format_shape(t.shape), format_size(t.nbytes)] for t in inspection.tensors]
    if inspection.statistics:
        header += ["min", "max", "mean", "std", "zeros", "nonfinite"]
        for row, tensor in zip(rows, inspection.tensors, strict=True):
            if found := inspection.statistics.get(tensor.name):
                row += [f"{value:.4g}" for value in (found.min, found.max, found.mean, found.std)]
                row += [f"{found.zeros / max(math.prod(tensor.shape), 1):.1%}", f"{found.nonfinite:,}"]
            row += ["-"] * (len(header) - len(row))
    return Table(header, rows, range(3, len(header)))


def outcome(difference: Difference) -> str:
    differing, same = len(difference.tensors), difference.identical_tensors
    if not (differing or difference.metadata):
        return f"no difference: the metadata and all {same:,} tensors are identical"
    overall = f"; the relative error over all is {format_error(difference.error)}" if difference.error else ""
    return (
        f"{plural(len(difference.metadata), 'key')} and {differing:,} of {differing + same:,} tensors differ{overall}"
    )


def changed_keys(difference: Difference) -> Table:
    return Table(("key", "A", "B"), [(key.key, *_sides(key)) for key in difference.metadata])


def changed_tensors(difference: Difference) -> Table:
    rows = [(t.name, t.type_a or "-", t.type_b or "-", *_errors(t)) for t in difference.tensors]
    return Table(("tensor", "A", "B", "error", "largest", "note"), rows, (3, 4))


def print_written(result: Written) -> None:
    for path in result.paths:
        say(f"{path}: {format_size(path.stat().st_size)}" + ("" if result.copied else ", no tensor copied"))


def preview(value: Any) -> str:
    """A value in one short line."""
    if isinstance(value, list):
        more = f", ... {len(value):,} in all" if len(value) > _ITEMS else ""
        return f"[{shorten(', '.join(map(preview, value[:_ITEMS])))}{more}]"
    if isinstance(value, str):
        return shorten(json.dumps(value[: _WIDTH + 1], ensure_ascii=False))
    return f"{value:.8g}" if isinstance(value, float) else json.dumps(value)


def shorten(text: str, width: int = _WIDTH) -> str:
    return text if len(text) <= width else text[: width - 3] + "..."


def plural(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'' if count == 1 else 's'}"


def format_count(count: int) -> str:
    for unit, scale in (("T", 1e12), ("B", 1e9), ("M", 1e6), ("K", 1e3)):
        if count >= scale:
            return f"{count / scale:.{2 if count < 10 * scale else 1}f} {unit}"
    return str(count)


def format_error(error: float) -> str:
    return f"{100 * error:.3g}%" if math.isfinite(error) else "infinite"


def _joined(*parts: object) -> str:
    return ", ".join(str(part) for part in parts if part)


def _span(values: Sequence[int]) -> str:
    return f"{values[0]} to {values[-1]}" if values[1:] else str(values[0])


def _experts(experts: Experts) -> str:
    return _joined(
        f"{experts.used} of {experts.count} used",
        experts.length and f"each {experts.length:,} wide",
        experts.shared and f"and {experts.shared} shared, {experts.shared_length:,} wide",
    )


def _attention(attention: Attention, blocks: int) -> str:
    return _joined(
        f"{_span(attention.heads)} heads",
        "latent" if attention.latent else f"{_span(attention.kv_heads)} KV heads",
        attention.blocks != blocks and f"in {plural(attention.blocks, 'block')}",
        attention.window and f"a window of {attention.window:,} in {plural(attention.windowed_blocks, 'block')}",
    )


def _tokenizer(tokenizer: Tokenizer) -> str:
    pre = tokenizer.pre and f"pre-tokenizer {shorten(tokenizer.pre)}"
    return _joined(shorten(tokenizer.model), f"{tokenizer.tokens:,} tokens", pre)


def _special_tokens(tokenizer: Tokenizer) -> str:
    return ", ".join(
        f"{role} {id} {'(out of range)' if text is None else shorten(text, 32)}"
        for role, (id, text) in tokenizer.special.items()
    )


def _templates(summary: Summary) -> str:
    if not summary.chat_templates:
        return "none"
    name, text = min(summary.chat_templates.items(), key=lambda item: item[0] != "default")
    others = ", ".join(other for other in summary.chat_templates if other != name)
    return _joined(f"{len(text):,} characters", others and f"also {shorten(others, 40)}") + f": {shorten(text, 56)}"


def _memory(memory: Memory) -> str:
    parts = {"weights": memory.weights, "KV cache": memory.kv_cache, "recurrent state": memory.recurrent_state}
    terms = " + ".join(f"{format_size(size)} {name}" for name, size in parts.items() if size)
    doubt = " (a guess: ggufsmith has no record of this architecture)" if memory.guessed else ""
    return f"{format_size(memory.total)} for {memory.context:,} tokens" + (terms and f": {terms}") + doubt


def _sides(key: KeyDifference) -> Iterator[str]:
    """Two long values are shown from where they part."""
    start = 0
    if isinstance(key.a, str | list) and type(key.a) is type(key.b):
        common = next((i for i, (a, b) in enumerate(zip(key.a, key.b, strict=False)) if a != b), None)
        start = min(len(key.a), len(key.b)) if common is None else common
        start = start if start >= (_ITEMS if isinstance(key.a, list) else _WIDTH // 2) else 0
    for kind, value in ((key.type_a, key.a), (key.type_b, key.b)):
        text = f"from {start:,}: {preview(value[start:])}" if start else preview(value)
        retyped = key.type_a and key.type_b and key.type_a != key.type_b
        yield "-" if kind is None else f"{kind} {text}" if retyped else text


def _errors(tensor: TensorDifference) -> tuple[str, str, str]:
    if tensor.error is not None:
        return format_error(tensor.error), f"{tensor.max_error:.3g}", ""
    if tensor.shape_a is None or tensor.shape_b is None:
        return "-", "-", f"only in {'B' if tensor.shape_a is None else 'A'}"
    shapes = f"{format_shape(tensor.shape_a)} against {format_shape(tensor.shape_b)}"
    return "-", "-", "cannot be decoded" if tensor.shape_a == tensor.shape_b else shapes
