"""Progress on standard error: a bar in a terminal, and a line now and then in a log."""

import sys
import time
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from datetime import timedelta
from functools import cached_property
from typing import TYPE_CHECKING

from ..frontend import Progress
from .terminal import say

if TYPE_CHECKING:
    from rich import progress as rich

_LOG_SECONDS = 10


@contextmanager
def showing_progress() -> Iterator[Progress]:
    with ExitStack() as stack:
        yield _Bars(stack) if sys.stderr.isatty() else _Log()


class _Bars:
    """Starts at the first report and no sooner: downloads draw bars of their own, and rich is slow to import."""

    def __init__(self, stack: ExitStack) -> None:
        self._stack = stack
        self._tasks: dict[str, rich.TaskID] = {}

    @cached_property
    def _display(self) -> "rich.Progress":
        from rich import progress as rich
        from rich.console import Console

        columns = rich.TextColumn("{task.description}", markup=False), rich.BarColumn(), rich.TaskProgressColumn()
        display = rich.Progress(*columns, rich.TimeRemainingColumn(), console=Console(stderr=True), transient=True)
        return self._stack.enter_context(display)

    def __call__(self, stage: str, done: int, total: int) -> None:
        if stage not in self._tasks:
            self._tasks[stage] = self._display.add_task(stage, total=total, completed=done)
        self._display.update(self._tasks[stage], completed=done, total=total)


class _Log:
    def __init__(self) -> None:
        self._firsts: dict[str, tuple[float, int]] = {}
        self._last_line = 0.0

    def __call__(self, stage: str, done: int, total: int) -> None:
        now = time.monotonic()
        began, head_start = self._firsts.setdefault(stage, (now, done))
        if now - max(self._last_line, began) >= _LOG_SECONDS and done > head_start:
            self._last_line = now
            left = timedelta(seconds=round((now - began) * (total - done) / (done - head_start)))
            say(f"{stage}: {done / total:.0%}, {left} left", err=True)
