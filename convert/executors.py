"""Ways to run chunks. Each keeps a bounded number in flight and yields them, finished, in their given order."""

import os
from collections import deque
from collections.abc import Callable, Generator, Iterable
from concurrent.futures import Future, ThreadPoolExecutor
from typing import TypeVar

from ..quant.errors import OptionError

T = TypeVar("T")

MAX_THREADS = 1024
# Chunks queued for each worker, so that none idles behind a slow one. A queued chunk holds no data.
_LOOKAHEAD = 8


def thread_count(threads: int | None = None) -> int:
    """`threads`, or for None or 0, the number of cores that this process may use."""
    if threads is not None and not 0 <= threads <= MAX_THREADS:
        raise OptionError(f"the number of threads must be between 0 (all cores) and {MAX_THREADS}, not {threads}")
    if threads:
        return threads
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1


def on_threads(work: Callable[[T], object], items: Iterable[T], threads: int) -> Generator[T, None, None]:
    """Calls `work` on each item. The first failure in the given order is raised, whatever the timing."""
    pool = ThreadPoolExecutor(threads)
    flying: deque[tuple[T, Future[object]]] = deque()

    def oldest() -> T:
        item, future = flying.popleft()
        future.result()
        return item

    try:
        for item in items:
            flying.append((item, pool.submit(work, item)))
            if len(flying) >= _LOOKAHEAD * threads:
                yield oldest()
        while flying:
            yield oldest()
    finally:
        pool.shutdown(cancel_futures=True)
