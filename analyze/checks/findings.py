"""What a check has to say."""

import shlex
from dataclasses import dataclass
from typing import Literal

REMAKE = "download the file again, or convert it again from its checkpoint"


@dataclass(frozen=True)
class Finding:
    severity: Literal["error", "warning"]
    """An error means that the file will not load, or will give wrong results."""
    subject: str
    """A key, a tensor, a block or a file."""
    cause: str
    remedy: str
    code: str = "other"
    """Stays the same from one release to the next, unlike the wording. docs/messages.md lists them."""


def error(code: str, subject: str, cause: str, remedy: str = REMAKE) -> Finding:
    return Finding("error", subject, cause, remedy, code)


def warning(code: str, subject: str, cause: str, remedy: str = REMAKE) -> Finding:
    return Finding("warning", subject, cause, remedy, code)


def edit(option: str, argument: str) -> str:
    """The remedy of running `edit`. It may be pasted into a shell, and keys come from the file."""
    return f"run `ggufsmith edit FILE --{option} {shlex.quote(argument)}`"
