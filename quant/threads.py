"""The threads on which kernels run, and the reports of how far they have come."""

import os
from collections import deque
from collections.abc import Callable, Generator, Iterable
from concurrent.futures import Future, ThreadPoolExecutor
from contextvars import copy_context
from dataclasses import dataclass
from typing import TypeAlias, TypeVar

from .errors import OptionError

T = TypeVar("T")
R = TypeVar("R")

Progress: TypeAlias = Callable[[str, int, int], None]
"""Called with the name of a stage, the work done in it, and its total."""

MAX_THREADS = 1024
# Items queued for each thread, so that none idles behind a slow one. A queued item holds no data.
_LOOKAHEAD = 8


@dataclass(frozen=True)
class Workers:
    """How to do a job. Nothing here changes its result."""

    threads: int | None = None
    progress: Progress | None = None

    def __post_init__(self) -> None:
        thread_count(self.threads)

    @property
    def count(self) -> int:
        return thread_count(self.threads)

    def report(self, stage: str, done: int, total: int) -> None:
        if self.progress:
            self.progress(stage, done, total)


def thread_count(threads: int | None = None) -> int:
    """`threads`, or for None or 0, the number of cores that this process may use."""
    if threads is not None and not 0 <= threads <= MAX_THREADS:
        cause = f"the number of threads must be between 0 (all cores) and {MAX_THREADS}, not {threads}"
        raise OptionError.of("bad-option", "--threads", cause)
    if threads:
        return threads
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1


def on_threads(
    work: Callable[[T], R], items: Iterable[T], threads: int, stop: Callable[[], None] | None = None
) -> Generator[R, None, None]:
    """Like `map`, with few items in flight. The first failure in the given order is raised, whatever the timing.

    `stop` is called once no more results are wanted, and may cut short the work that is still running.
    """
    pool = ThreadPoolExecutor(threads)
    flying: deque[Future[R]] = deque()
    try:
        for item in items:
            flying.append(pool.submit(copy_context().run, work, item))  # the context holds who listens for warnings
            if len(flying) >= _LOOKAHEAD * threads:
                yield flying.popleft().result()
        while flying:
            yield flying.popleft().result()
    finally:
        if stop:
            stop()
        pool.shutdown(cancel_futures=True)
