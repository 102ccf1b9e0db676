"""The text and JSON files that come with a model, and the refusals that every reader shares."""

import codecs
import io
import json
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from ..quant.errors import FormatError

LFS_POINTER = b"version https://git-lfs"
# The largest published tokenizer.json and safetensors index are near 40 MB.
MAX_TEXT_BYTES = 256 << 20


def damaged(file: object, cause: str) -> FormatError:
    return FormatError.of("damaged-file", file, f"damaged: {cause}", "download or write it again")


def refuse_placeholder(name: object, head: bytes) -> None:
    """Refuses what a failed download leaves: an empty file, a Git LFS pointer or a web page."""
    if not head:
        raise FormatError.of("damaged-file", name, "the file is empty", "download or write it again")
    if head.startswith(LFS_POINTER):
        raise FormatError.of(
            "wrong-format", name, "this is a Git LFS pointer, not the file itself", "run `git lfs pull` in its folder"
        )
    if head.lstrip().lower().startswith((b"<!doctype html", b"<html")):
        raise FormatError.of(
            "wrong-format", name, "this is a web page, not the file itself", "download it again from its direct link"
        )


def read_text(path: Path) -> str:
    """A UTF-8 file, less any byte-order mark and with its line ends as LF."""
    if path.stat().st_size > MAX_TEXT_BYTES:
        raise FormatError.of("over-limit", path, f"larger than the limit of {MAX_TEXT_BYTES >> 20} MiB for a text file")
    with _expecting_utf8(path):
        return path.read_text(encoding="utf-8-sig")


def read_start(path: Path, limit: int) -> str:
    """As `read_text`, but the whole characters in the first `limit` bytes of a file of any size."""
    decoder = io.IncrementalNewlineDecoder(codecs.getincrementaldecoder("utf-8-sig")(), translate=True)
    with _expecting_utf8(path), path.open("rb") as file:
        return decoder.decode(start := file.read(limit), final=len(start) < limit)


@contextmanager
def _expecting_utf8(path: Path) -> Iterator[None]:
    try:
        yield
    except UnicodeDecodeError as error:
        raise FormatError.of(
            "wrong-format", path, f"byte {error.start} is not UTF-8", "save the file as UTF-8"
        ) from None


def read_json(path: Path) -> dict[str, Any]:
    """A file that holds one JSON object."""
    text = read_text(path)
    refuse_placeholder(path, text[:64].encode())
    return parse_json(text, path)


def read_object(path: Path) -> dict[str, Any]:
    """A JSON object that a checkpoint need not have."""
    return read_json(path) if path.exists() else {}


def first_with(names: Sequence[str], folders: Sequence[Path]) -> Path:
    """The first folder that has any of these files, or else the first of all."""
    return next((folder for folder in folders if any((folder / name).is_file() for name in names)), folders[0])


def parse_json(text: str | bytes, name: object) -> dict[str, Any]:
    try:
        parsed = json.loads(text)
    except (ValueError, RecursionError) as error:
        raise FormatError.of(
            "damaged-file", name, f"not valid JSON: {error}", "correct it, or download it again"
        ) from None
    if not isinstance(parsed, dict):
        raise FormatError.of(
            "damaged-file",
            name,
            f"expected a JSON object, found {type(parsed).__name__}",
            "correct it, or download it again",
        )
    return parsed
