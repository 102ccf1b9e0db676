"""Progress on standard error: a bar in a terminal, and a line now and then in a log."""

import sys
import time
from collections.abc import Iterator
from contextlib import contextmanager
from datetime import timedelta

from ..convert.pipeline import Progress
from .terminal import say

_LOG_SECONDS = 10


@contextmanager
def showing_progress() -> Iterator[Progress]:
    if not sys.stderr.isatty():
        yield _Log()
        return

    from rich import progress as rich
    from rich.console import Console

    columns = rich.TextColumn("{task.description}", markup=False), rich.BarColumn(), rich.TaskProgressColumn()
    bar = rich.Progress(*columns, rich.TimeRemainingColumn(), console=Console(stderr=True), transient=True)
    tasks: dict[str, rich.TaskID] = {}

    def update(stage: str, done: int, total: int) -> None:
        if stage not in tasks:
            bar.start()  # no sooner, as downloads draw bars of their own
            tasks[stage] = bar.add_task(stage, total=total, completed=done)
        bar.update(tasks[stage], completed=done, total=total)

    try:
        yield update
    finally:
        if tasks:
            bar.stop()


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
