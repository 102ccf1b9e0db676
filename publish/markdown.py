"""Markdown in which a text from the source stays text."""

import re
from collections.abc import Iterable, Sequence
from urllib.parse import quote

from ..run.verify.check import quoted

# An underscore inside a word is no emphasis, and type names are full of them. A bare address would become a link.
_MARKUP = re.compile(r"[\\`*\[\]<>&|#~${}!@]|(?<![^\W_])_|_(?![^\W_])|:(?=//)|(?<=www)\.")
_MAX_CHARACTERS = 300


def one_line(value: object) -> str:
    """Without control characters, or bytes that are not UTF-8."""
    shown = "".join(character if character.isprintable() else " " for character in str(value)[:_MAX_CHARACTERS])
    return " ".join(shown.split())


def text(value: object) -> str:
    """For a place inside a line."""
    return _MARKUP.sub(r"\\\g<0>", one_line(value))


def link(label: object, address: str) -> str:
    return f"[{text(label)}]({quote(address, safe=':/?=#%', errors='replace')})"


def table(header: Sequence[str], rows: Sequence[Sequence[str]], *, right: int | None = None) -> str:
    """A column with nothing in it is left out. Those from `right` on hold numbers."""
    rule = ["---:" if right is not None and column >= right else "---" for column in range(len(header))]
    kept = [column for column in range(len(header)) if any(row[column] for row in rows)]
    return "\n".join(f"| {' | '.join(row[column] for column in kept)} |" for row in (header, rule, *rows))


def commands(lines: Iterable[Sequence[str]]) -> str:
    """Each is the words of a command. None has a line break once quoted, so none can close the fence."""
    return "\n".join(["```sh", *(" ".join(map(quoted, words)) for words in lines), "```"])
