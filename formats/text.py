"""The small text files that come with a model."""

import json
from pathlib import Path
from typing import Any

from ..quant.errors import FormatError

LFS_POINTER = b"version https://git-lfs"
# The largest published tokenizer.json and safetensors index are near 40 MB.
MAX_TEXT_BYTES = 256 << 20


def refuse_placeholder(name: object, head: bytes) -> None:
    """Names the things that a failed download leaves in place of a file, given its first bytes."""
    if not head:
        raise FormatError(f"{name}: the file is empty; download or write it again")
    if head.startswith(LFS_POINTER):
        raise FormatError(f"{name}: this is a Git LFS pointer, not the file itself; run `git lfs pull` in its folder")
    if head.lstrip().lower().startswith((b"<!doctype html", b"<html")):
        raise FormatError(f"{name}: this is a web page, not the file itself; download it again from its direct link")


def read_text(path: Path) -> str:
    """A UTF-8 file, less any byte-order mark and with its line ends as LF."""
    if path.stat().st_size > MAX_TEXT_BYTES:
        raise FormatError(f"{path}: larger than the limit of {MAX_TEXT_BYTES >> 20} MiB for a text file")
    try:
        return path.read_text(encoding="utf-8-sig")
    except UnicodeDecodeError as error:
        raise FormatError(f"{path}: byte {error.start} is not UTF-8; save the file as UTF-8") from None


def read_json(path: Path) -> dict[str, Any]:
    """A file that holds one JSON object."""
    text = read_text(path)
    refuse_placeholder(path, text[:64].encode())
    return parse_json(text, path)


def parse_json(text: str | bytes, name: object) -> dict[str, Any]:
    try:
        parsed = json.loads(text)
    except (ValueError, RecursionError) as error:
        raise FormatError(f"{name}: not valid JSON: {error}") from None
    if not isinstance(parsed, dict):
        raise FormatError(f"{name}: expected a JSON object, found {type(parsed).__name__}")
    return parsed
