"""Printing. Names and values come from files, so all text is stripped of its power over the terminal."""

import errno
import json
import math
import sys
from collections.abc import Collection, Iterable, Mapping, Sequence
from typing import Any

import click

from .. import GGUFSmithError, Notice

_WARNINGS, _JSON_IS_DUE = "ggufsmith.warnings", "ggufsmith.json"
_SYSTEM_CODES: dict[int | None, str] = {errno.ENOENT: "not-found", errno.ENOSPC: "no-space"}


def printable(text: object) -> str:
    """One line, with control characters, direction marks and undecodable bytes shown as escapes."""
    line = str(text)
    return line if line.isprintable() else "".join(c if c.isprintable() else ascii(c)[1:-1] for c in line)


def say(text: object = "", *, err: bool = False, **style: Any) -> None:
    """Prints one line, in a `click.style` if the stream is a terminal."""
    encoding = (sys.stderr if err else sys.stdout).encoding or "utf-8"
    line = printable(text).encode(encoding, "backslashreplace").decode(encoding)
    click.echo(click.style(line, **style) if style else line, err=err)


def print_raw(text: str) -> None:
    """To a file or a pipe, exactly its bytes. A terminal gets its lines, with all other control characters escaped."""
    if sys.stdout.isatty():
        for line in text.removesuffix("\n").split("\n"):
            say(line.expandtabs())
    else:
        click.echo(text.encode("utf-8", "surrogateescape"), nl=False)


def notice_of(error: GGUFSmithError | OSError) -> Notice:
    if isinstance(error, GGUFSmithError):
        return error.notice
    subject, cause = (error.filename, error.strerror) if error.filename else ("", error)
    return Notice(_SYSTEM_CODES.get(error.errno, "system-error"), str(subject), str(cause))


def show_warning(context: click.Context, notice: Notice) -> None:
    """Prints it once, and keeps it for the command's JSON."""
    if notice not in (shown := context.meta.setdefault(_WARNINGS, [])):
        shown.append(notice)
        say(f"warning: {notice}", err=True, fg="yellow")


def show_error(notice: Notice) -> None:
    say(f"error: {notice}", err=True, fg="red")
    print_refusal(notice)


def print_refusal(notice: Notice) -> None:
    """As JSON, if that was asked for and there is no result."""
    if click.get_current_context().meta.get(_JSON_IS_DUE):
        print_result({"error": vars(notice)})


def table(header: Sequence[str], rows: Iterable[Sequence[object]], *, right: Collection[int] = ()) -> None:
    """Aligned columns that never wrap, so that grep and awk can read them. `right` numbers the numeric ones."""
    lines = [[printable(cell) for cell in row] for row in ([header, *rows] if header else rows)]
    # One very long cell pushes its own row aside, and does not pad all the others.
    widths = [min(max(map(len, column)), 80) for column in zip(*lines, strict=True)]
    for number, line in enumerate(lines):
        cells = (cell.rjust(widths[i]) if i in right else cell.ljust(widths[i]) for i, cell in enumerate(line))
        say("  ".join(cells).rstrip(), **({"bold": True} if header and not number else {}))


def expect_json(wanted: bool) -> bool:
    """From now on, standard output gets one JSON document: the result, or else the refusal."""
    click.get_current_context().meta[_JSON_IS_DUE] = wanted
    return wanted


def print_result(fields: Mapping[str, Any]) -> None:
    """As JSON, with the warnings that were shown."""
    print_json({**fields, "warnings": list(map(vars, click.get_current_context().meta.get(_WARNINGS, ())))})


def print_json(value: Any) -> None:
    """Strict JSON in ASCII. It has no NaN or infinity, so those become null."""
    expect_json(False)
    try:
        text = json.dumps(value, allow_nan=False)
    except ValueError:
        text = json.dumps(_finite(value))
    click.echo(text)


def format_size(size: float) -> str:
    for unit, scale in (("TB", 1e12), ("GB", 1e9), ("MB", 1e6), ("kB", 1e3)):
        if size >= scale:
            return f"{size / scale:.{2 if size < 10 * scale else 1}f} {unit}"
    return f"{size:.0f} B"


def format_shape(shape: Sequence[int]) -> str:
    return "x".join(map(str, shape)) or "scalar"


def _finite(value: Any) -> Any:
    if isinstance(value, dict):
        return {key: _finite(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [_finite(item) for item in value]
    return None if isinstance(value, float) and not math.isfinite(value) else value
