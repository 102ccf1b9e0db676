"""Type checks for tokenizer files, and the warning for where llama.cpp will tokenize differently."""

from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import TypeVar

from ...quant.errors import FormatError, warn

T = TypeVar("T")

_JSON_NAMES: dict[type, str] = {
    dict: "an object",
    list: "a list",
    str: "a string",
    int: "a whole number",
    bool: "true or false",
}


def damaged(path: Path, cause: str) -> FormatError:
    return FormatError.of("bad-tokenizer", path, cause, "correct the file or download it again")


def expect(value: object, kind: type[T], path: Path, what: str) -> T:
    if type(value) is not kind:
        raise damaged(path, f"{what} must be {_JSON_NAMES[kind]}, not {value!r:.40}")
    return value


def optional(value: object, default: T, path: Path, what: str) -> T:
    """A value of the default's type, which may be null or left out."""
    return default if value is None else expect(value, type(default), path, what)


def only(values: Iterable[object], *kinds: type) -> bool:
    return set(map(type, values)) <= set(kinds)


def differs(path: Path, difference: str, remedy: str = "") -> None:
    warn("tokenizer-differs", path, f"token ids can differ in llama.cpp, which {difference}", remedy)


def some(tokens: Sequence[str]) -> str:
    """The first few of many tokens, for a message."""
    rest = f" and {len(tokens) - 3} more" if len(tokens) > 3 else ""
    return ", ".join(map(repr, tokens[:3])) + rest
