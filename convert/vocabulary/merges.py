"""BPE merges, which are most of a large tokenizer.json, read with little memory."""

import re
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any, NamedTuple

from ...formats.text import MAX_TEXT_BYTES, parse_json, read_json
from ...quant.errors import FormatError
from .checks import damaged, expect

# JSON strings hold no line ends, so a bracket at the end of a line is never part of a token.
_PAIRS_START = re.compile(rb'\n *"merges": \[(?=\r?\n *\[)')
_PAIRS_END = re.compile(rb"\]\r?\n *\]")
_PAIR_END = re.compile(rb"\],\r?\n")
_BATCH_BYTES = 1 << 16


class Merges(NamedTuple):
    lines: list[str]  # as GGUF holds them: "left right"
    results: list[int]  # the id that each one makes


def read_document(path: Path) -> dict[str, Any]:
    """A tokenizer.json. Gemma's half a million indented pairs would take 300 MB as lists, so they go in batches."""
    data = path.read_bytes() if path.stat().st_size <= MAX_TEXT_BYTES else b""
    start = _PAIRS_START.search(data)
    end = start and _PAIRS_END.search(data, start.end())
    if not (start and end):
        del data
        return read_json(path)
    document = parse_json(data[: start.end()] + data[end.end() - 1 :], path)
    lines: list[str] = []
    for batch in _batches(data, start.end(), end.start() + 1):
        try:
            pairs = parse_json(b'{"merges": [%b]}' % batch, path)["merges"]
        except FormatError:  # its line and column are the batch's, not the file's
            raise damaged(path, "not valid JSON in model.merges") from None
        lines += _as_lines(pairs, path)
    expect(document.get("model"), dict, path, "model")["merges"] = lines
    return document


def read_merges(stated: object, ids: Mapping[str, int], path: Path) -> Merges:
    lines = _as_lines(expect(stated, list, path, "model.merges"), path)
    results = [ids.get(line.replace(" ", "", 1), -1) if " " in line else -1 for line in lines]
    if -1 in results:
        raise damaged(path, f"the merge {lines[results.index(-1)]!r:.60} does not join two tokens into a third")
    return Merges(lines, results)


def _batches(data: bytes, start: int, end: int) -> Iterator[bytes]:
    while cut := _PAIR_END.search(data, start + _BATCH_BYTES, end):
        yield data[start : cut.start() + 1]
        start = cut.end()
    yield data[start:end]


def _as_lines(merges: list[Any], path: Path) -> list[str]:
    if all(type(merge) is str for merge in merges):
        return merges
    try:
        lines = [left + " " + right for left, right in merges]
    except (TypeError, ValueError):
        raise damaged(path, "model.merges must list strings, or pairs of strings") from None
    # Spaces are respelled before merging starts, so a pair that holds one is never met.
    return [line for line in lines if line.count(" ") == 1]
