"""Results in words and rows of text, which the terminal and the HTML pages both show."""

from __future__ import annotations

import json
import math
import re
from collections.abc import Iterator, Mapping, Sequence
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from .terminal import format_shape, format_size, say, table

if TYPE_CHECKING:  # each command imports only its own results
    from .. import Difference, Inspection, Memory, Summary, Token, Written
    from ..frontend import (
        Attention,
        Experts,
        Guidance,
        KeyChange,
        KeyDifference,
        Requantized,
        Rounding,
        Share,
        TensorDifference,
        Tokenizer,
    )

_WIDTH = 80
_ITEMS = 6
_COMMIT = re.compile("[0-9a-f]{40}")
_PLAIN_TYPES = re.compile(r"B?F(16|32|64)|I(8|16|32|64)")


class Table(NamedTuple):
    header: Sequence[str]
    rows: Sequence[Sequence[str]]
    right: Sequence[int] = ()
    """The columns that hold numbers."""

    def print(self, *, gap: bool = True) -> None:
        """Not at all if it has no rows. `gap` is an empty line after it."""
        if self.rows:
            table(self.header, self.rows, right=self.right)
            if gap:
                say()


def facts(inspection: Inspection) -> list[tuple[str, str]]:
    """The lines of the first screen. What the file does not state gets none."""
    model, summary = inspection.model, inspection.summary
    shards = f" in {len(model.files)} shards" if len(model.files) > 1 else ""
    kind = "" if summary.kind == "model" else f" {summary.kind}"
    lines = {
        "name": shorten(summary.name),
        "source": _source(summary),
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
        "quantized with": _is_quantized(summary) and _rounding(summary.origin.rounding),
        "requantized from": summary.origin.requantized and _requantized(summary.origin.requantized),
        "quantized by": shorten(summary.origin.quantized_by),
        "experts": summary.experts and _experts(summary.experts),
        "attention": summary.attention and _attention(summary.attention, summary.blocks),
        "context": summary.context and f"{summary.context:,} tokens",
        "tokenizer": summary.tokenizer and _tokenizer(summary.tokenizer),
        "special tokens": summary.tokenizer and _special_tokens(summary.tokenizer),
        "chat template": summary.tokenizer and model.format == "gguf" and _templates(summary),
        "memory": inspection.memory and _memory(inspection.memory),
        "on a CPU": inspection.memory and _needed(inspection.memory),
    }
    return [(label, str(text)) for label, text in lines.items() if text]


def brief(file: str, inspection: Inspection) -> dict[str, str]:
    """One model's line among several, by column."""
    summary, origin = inspection.summary, inspection.summary.origin
    notes = _joined(
        summary.kind != "model" and summary.kind,
        len(inspection.model.files) > 1 and f"{len(inspection.model.files)} shards",
        origin.rounding.imatrix and "imatrix",
        origin.rounding.calibration and "calibrated",
        origin.requantized and f"from {shorten(' to '.join(origin.requantized.types), 40)}",
    )
    return {
        "file": file,
        "architecture": shorten(summary.architecture, 24) or "-",
        "type": summary.mix or (summary.by_type[0].name if summary.by_type else "-"),
        "parameters": format_count(summary.parameters),
        "bits": f"{summary.bits_per_weight:.2f}",
        "size": format_size(inspection.model.size),
        **({"memory": format_size(inspection.memory.needed)} if inspection.memory else {}),
        "notes": notes,
    }


def overview(briefs: Sequence[Mapping[str, str]]) -> Table:
    header = list(briefs[0]) if briefs else []
    return Table(header, [list(each.values()) for each in briefs], range(3, len(header) - 1))


def tokens(found: Sequence[Token]) -> Table:
    rows = [(str(token.id), _quoted(token.text), token.type, ", ".join(token.keys)) for token in found]
    return Table(("id", "text", "type", "keys"), rows, (0,))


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
    differing, same = len(difference.tensors), difference.identical_tensors + difference.unread_tensors
    if not (differing or difference.metadata):
        if difference.unread_tensors:
            return f"no difference in the metadata, nor in the types and shapes of {same:,} unread tensors"
        return f"no difference: the metadata and all {same:,} tensors are identical"
    counts = f"{plural(len(difference.metadata), 'key')} and {differing:,} of {differing + same:,} tensors differ"
    if difference.unread_tensors:
        return f"{counts}, by the headers alone"
    return counts + (f"; the relative error over all is {format_error(difference.error)}" if difference.error else "")


def changed_roles(difference: Difference) -> Table:
    """It has no rows if no tensor differs."""
    rows = [
        (
            role.name,
            f"{role.differing:,} of {role.tensors:,}",
            f"{role.bits_per_weight_a:.2f}",
            f"{role.bits_per_weight_b:.2f}",
            format_size(role.nbytes_a),
            format_size(role.nbytes_b),
            "-" if role.error is None else format_error(role.error),
        )
        for role in difference.by_role
        if difference.tensors
    ]
    return Table(("role", "differing", "bits A", "bits B", "size A", "size B", "error"), rows, range(1, 7))


def changed_keys(difference: Difference) -> Table:
    return Table(("key", "A", "B"), [(key.key, *_sides(key)) for key in difference.metadata])


def changed_tensors(differing: Sequence[TensorDifference]) -> Table:
    rows = [(t.name, t.type_a or "-", t.type_b or "-", *_errors(t)) for t in differing]
    return Table(("tensor", "A", "B", "error", "largest", "note"), rows, (3, 4))


def print_changes(changes: Sequence[KeyChange]) -> None:
    if not changes:
        say("no key changes")
    for change in changes:
        old, new = (
            text if token is None else f"{text} {preview(token)}"
            for text, token in zip(_sides(change, absent="(not set)"), (change.token_a, change.token_b), strict=True)
        )
        fits = len(old + new) <= _WIDTH
        for line in [f"{change.key}: {old} -> {new}"] if fits else [f"{change.key}:", f"  old {old}", f"  new {new}"]:
            say(line)


def print_written(result: Written) -> None:
    if not result.written:
        work = f"write {format_size(result.size)}" if result.copied else "copy no tensor"
        say(f"{result.paths[0]}: not written, as this is a dry run; the edit would {work}")
        return
    for path in result.paths:
        say(f"{path}: {format_size(path.stat().st_size)}" + ("" if result.copied else ", no tensor copied"))


def preview(value: Any) -> str:
    """A value in one short line."""
    if isinstance(value, list):
        more = f", ... {len(value):,} in all" if len(value) > _ITEMS else ""
        return f"[{shorten(', '.join(map(preview, value[:_ITEMS])))}{more}]"
    if isinstance(value, str):
        return shorten(_quoted(value[: _WIDTH + 1]))
    return f"{shortest(value):.9g}" if isinstance(value, float) else json.dumps(value)


@np.errstate(over="ignore")
def shortest(value: Any) -> Any:
    """Each float32 in it with the fewest digits that still name it: 0.7, and not 0.699999988."""
    if isinstance(value, list):
        return list(map(shortest, value))
    return float(str(np.float32(value))) if isinstance(value, float) and float(np.float32(value)) == value else value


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


def _quoted(text: str) -> str:
    return json.dumps(text, ensure_ascii=False)


def _source(summary: Summary) -> str:
    origin = summary.origin
    revision = origin.revision[:12] if _COMMIT.fullmatch(origin.revision) else shorten(origin.revision, 40)
    return origin.source and _joined(shorten(origin.source), revision and f"revision {revision}")


def _is_quantized(summary: Summary) -> bool:
    return not all(_PLAIN_TYPES.fullmatch(share.name) for share in summary.by_type)


def _rounding(rounding: Rounding) -> str:
    used = {"an importance matrix": rounding.imatrix, "calibration": rounding.calibration}
    said = " and ".join(name + _guidance(guidance) for name, guidance in used.items() if guidance)
    return said or "no importance matrix or calibration on record"


def _guidance(guidance: Guidance) -> str:
    details = _joined(shorten(guidance.text, 40), guidance.chunks > 0 and plural(guidance.chunks, "chunk"))
    return details and f" ({details})"


def _requantized(source: Requantized) -> str:
    *earlier, last = source.types or ("",)
    return _joined(
        shorten(source.file),
        shorten(last, 40),
        earlier and f"itself from {shorten(' to '.join(earlier), 40)}",
        (source.rounding.imatrix or source.rounding.calibration) and f"made with {_rounding(source.rounding)}",
        f"{plural(source.tensors, 'quantized tensor')} changed" if source.tensors else "",
    )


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


def _needed(memory: Memory) -> str:
    return f"about {format_size(memory.needed)}, with {format_size(memory.working)} of working memory"


def _sides(key: KeyDifference, absent: str = "-") -> Iterator[str]:
    """Two long values are shown from where they part."""
    start = 0
    if isinstance(key.a, str | list) and type(key.a) is type(key.b):
        common = next((i for i, (a, b) in enumerate(zip(key.a, key.b, strict=False)) if a != b), None)
        start = min(len(key.a), len(key.b)) if common is None else common
        start = start if start >= (_ITEMS if isinstance(key.a, list) else _WIDTH // 2) else 0
    for kind, value in ((key.type_a, key.a), (key.type_b, key.b)):
        text = f"from {start:,}: {preview(value[start:])}" if start else preview(value)
        retyped = key.type_a and key.type_b and key.type_a != key.type_b
        yield absent if kind is None else f"{kind} {text}" if retyped else text


def _errors(tensor: TensorDifference) -> tuple[str, str, str]:
    if tensor.error is not None:
        return format_error(tensor.error), f"{tensor.max_error:.3g}", ""
    if tensor.shape_a is None or tensor.shape_b is None:
        return "-", "-", f"only in {'B' if tensor.shape_a is None else 'A'}"
    shapes = f"{format_shape(tensor.shape_a)} against {format_shape(tensor.shape_b)}"
    return "-", "-", "not decoded" if tensor.shape_a == tensor.shape_b else shapes
