"""The outcome of one check, and the `ggufsmith edit` command that mends a failure."""

import shlex
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Literal, TypeAlias

Edits: TypeAlias = Mapping[str, bool | int | float | str | Path]
"""New values by key. A path stands for the text of that file."""


@dataclass(frozen=True)
class Check:
    name: str
    status: Literal["pass", "fail", "skipped"]
    detail: str
    """What was compared, what differs, or why the check did not run. It ends with `command`, if there is one."""
    command: str = ""
    """A shell command that mends the file."""
    error: float | None = None
    """For `outputs` and `projector`: the relative error where it is largest against its limit."""
    limit: float | None = None


class CannotCheckError(Exception):
    """The check cannot run, through no fault of the file. The message says why."""


def failed(name: str, detail: str, file: str = "", edits: Edits | None = None) -> Check:
    if not edits:
        return Check(name, "fail", detail)
    command = edit_command(file, edits)
    return Check(name, "fail", f"{detail} To mend it: {command}", command)


def edit_command(file: str, edits: Edits) -> str:
    words = ["ggufsmith", "edit", f"./{file}" if file.startswith("-") else file]
    for key, value in edits.items():
        words += ["--set-file" if isinstance(value, Path) else "--set", f"{key}={spelled(value)}"]
    return " ".join(map(quoted, words))


def spelled(value: object) -> str:
    return str(value).lower() if isinstance(value, bool) else str(value)


def one_line(error: BaseException) -> str:
    return f"{' '.join(str(error).split()) or type(error).__name__:.200}"


def quoted(word: str) -> str:
    """On one line. A chat template has line breaks, which only the shell's $'...' can spell."""
    if word.isprintable():
        return shlex.quote(word)
    return "$'" + "".join(map(_escaped, word)) + "'"


def _escaped(character: str) -> str:
    if character in "\\'":
        return "\\" + character
    if character.isprintable():
        return character
    return "".join(f"\\x{byte:02x}" for byte in character.encode(errors="surrogateescape"))
