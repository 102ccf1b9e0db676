"""What the threads of one run, or the chunks of one Ray task, share."""

import os
import threading
from collections import Counter
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext
from pathlib import Path


class WriteContext:
    def __init__(self, *, cores: int | None = None, native_chunks: int = 128) -> None:
        self.core: AbstractContextManager[object] = threading.Semaphore(cores) if cores else nullcontext()
        """Held while rows are encoded, and not while they are fetched from a server."""
        self.native_chunks = native_chunks
        """The most that native code takes before Python runs again."""
        self.stopped = bytearray(1)
        """A byte, so that native code can watch it."""
        self._lock = threading.Lock()
        self._descriptors: dict[Path, int] = {}
        self._users = Counter[Path]()

    def stop(self) -> None:
        self.stopped[0] = 1

    @contextmanager
    def opened(self, path: Path) -> Iterator[int]:
        """An output's descriptor. One for each thread and output would pass the system's limit on a large machine."""
        with self._lock:
            if not self._users[path]:
                self._descriptors[path] = os.open(path, os.O_WRONLY)
            self._users[path] += 1
        try:
            yield self._descriptors[path]
        finally:
            with self._lock:
                self._users[path] -= 1
                if not self._users[path]:
                    os.close(self._descriptors.pop(path))
