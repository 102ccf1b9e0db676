"""Refusals and warnings. Each is a `Notice`: data from which the terminal and `--json` both print."""

import warnings
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import astuple, dataclass
from typing import Self, TypeAlias


@dataclass(frozen=True)
class Notice:
    """What is wrong, with what, and what to do about it."""

    code: str
    """Stays the same from one release to the next, unlike the wording. docs/messages.md lists them."""
    subject: str
    """The bare name of a file, a tensor, a key or an option. Empty if there is none to name."""
    cause: str
    remedy: str = ""

    def __str__(self) -> str:
        return (self.subject and f"{self.subject}: ") + self.cause + (self.remedy and f"; {self.remedy}")


Wording: TypeAlias = Callable[[Notice], Notice]


class _Noticed(Exception):
    _notice: Notice | None = None

    @classmethod
    def of(cls, code: str, subject: object, cause: str, remedy: str = "") -> Self:
        notice = Notice(code, str(subject), cause, remedy)
        raised = cls(str(notice))
        raised._notice = notice
        return raised

    @property
    def notice(self) -> Notice:
        return self._notice or Notice("other", "", str(self))


class GGUFSmithError(_Noticed):
    """An input was refused. `notice` says why."""


class FormatError(GGUFSmithError):
    """A file is damaged, or is not what it was given as."""


class UnsupportedError(GGUFSmithError):
    """The input is sound, but ggufsmith or the runtime it writes for cannot take it."""


class TransferError(GGUFSmithError):
    """A server refused a request, or could not be reached."""


class OptionError(GGUFSmithError, ValueError):
    """An argument is wrong, whatever the input holds."""


class WeightError(GGUFSmithError, ValueError):
    """A row holds a value that the target type cannot store."""

    def __init__(self, row: int, cause: str, tensor: str = "") -> None:
        super().__init__(row, cause, tensor)
        self.row = row
        self.cause = cause
        self.tensor = tensor

    def __str__(self) -> str:
        return (f"tensor {self.tensor!r}, " if self.tensor else "") + f"row {self.row}: {self.cause}"

    @property
    def notice(self) -> Notice:
        cause, _, remedy = self.cause.partition("; ")
        return Notice("bad-weight", self.tensor, f"row {self.row}: {cause}", remedy)


class GGUFSmithWarning(UserWarning, _Noticed):
    """The work goes on, but its result may not be what was expected. `notice` says why."""


_listeners: ContextVar[tuple[Callable[[Notice], None], ...]] = ContextVar("listeners", default=())
_wording: ContextVar[Wording | None] = ContextVar("wording", default=None)


def warn(code: str, subject: object, cause: str, remedy: str = "") -> None:
    notice = note(code, subject, cause, remedy)
    warnings.warn(GGUFSmithWarning.of(*astuple(notice)), stacklevel=2)


def note(code: str, subject: object, cause: str, remedy: str = "") -> Notice:
    """A warning for results and the terminal, too ordinary to stop a program that treats Python's as errors."""
    notice = Notice(code, str(subject), cause, remedy)
    if wording := _wording.get():
        notice = wording(notice)
    for listener in _listeners.get():
        listener(notice)
    return notice


@contextmanager
def worded(wording: Wording) -> Iterator[None]:
    """Rewords the warnings and the refusal that are given meanwhile. The outermost holds, as the user called that."""
    if _wording.get():
        yield
        return
    token = _wording.set(wording)
    try:
        yield
    except GGUFSmithError as error:
        # Not where it is made, which may be on another thread.
        if (notice := wording(error.notice)) != error.notice:
            error._notice, error.args = notice, (str(notice),)
        raise
    finally:
        _wording.reset(token)


@contextmanager
def ignoring_warnings() -> Iterator[None]:
    """For a trial, or a second reading, whose warnings are not about the output."""
    token = _listeners.set(())
    try:
        with warnings.catch_warnings(action="ignore", category=GGUFSmithWarning):
            yield
    finally:
        _listeners.reset(token)


@contextmanager
def collecting_warnings(on_each: Callable[[Notice], None] = lambda _: None) -> Iterator[list[Notice]]:
    """The distinct warnings that are given meanwhile, whatever Python's filters do with them."""
    collected: list[Notice] = []

    def collect(notice: Notice) -> None:
        if notice not in collected:
            collected.append(notice)
            on_each(notice)

    token = _listeners.set((*_listeners.get(), collect))
    try:
        yield collected
    finally:
        _listeners.reset(token)
