"""Carries out a plan: checks the destinations, runs the chunks, then gives the files their names."""

import threading
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, closing, contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import TypeAlias

from ..formats import output
from ..formats.sources import ByteSource, FileSource
from ..quant.codec import SEARCHES, Search
from ..quant.errors import OptionError
from .chunks import Chunk, chunks_of
from .executors import on_threads, thread_count
from .plan import PlannedFile

Progress: TypeAlias = Callable[[str, int, int], None]
"""Called with the name of a stage, the work done in it, and its total."""

_SYNC_SECONDS = 0.1


@dataclass(frozen=True)
class Run:
    """How to do the work. Only `search` changes the bytes written."""

    search: Search | None = None
    """None is for a plan that copies every tensor: their bytes then go unchecked."""
    threads: int | None = None
    progress: Progress | None = None

    def __post_init__(self) -> None:
        thread_count(self.threads)
        if self.search not in (None, *SEARCHES):
            raise OptionError(f"unknown search {self.search!r}; choose from {', '.join(SEARCHES)}")


def write_files(files: Sequence[PlannedFile], inputs: Sequence[ByteSource], run: Run) -> None:
    """Writes all of the files or, on any failure, none: older files of the same names are then untouched."""
    _check_destinations(files, inputs)
    total = sum(chunk.size for chunk in chunks_of(files, run.search))
    with ExitStack() as cleanup:
        pending = []
        for file in files:
            pending.append(output.PendingFile(file.path))
            cleanup.callback(pending[-1].discard)
            pending[-1].start(file.layout)
        finished = on_threads(Chunk.run, chunks_of(files, run.search), thread_count(run.threads))
        with _syncing(pending), closing(finished):
            done = 0
            for chunk in finished:
                done += chunk.size
                if run.progress:
                    run.progress("Writing", done, total)
        # The first shard is the one that gets opened, so it appears last.
        for unfinished in reversed(pending):
            unfinished.publish()


def _check_destinations(files: Sequence[PlannedFile], inputs: Sequence[ByteSource]) -> None:
    protected = [source.path for source in inputs if isinstance(source, FileSource)]
    needed = Counter[Path]()
    for file in files:
        output.check_destination(file.path, protected)
        needed[file.path.parent] += file.layout.size
    for folder, size in needed.items():
        folder.mkdir(parents=True, exist_ok=True)
        output.check_free_space(folder, size)


@contextmanager
def _syncing(pending: Sequence[output.PendingFile]) -> Iterator[None]:
    """Sends data to the disk while more is being encoded, so that the last sync has little left to do."""
    stop = threading.Event()
    failures: list[OSError] = []

    def keep_syncing() -> None:
        try:
            while not stop.wait(_SYNC_SECONDS):
                for file in pending:
                    file.sync()
        except OSError as error:
            # The system reports a failed write only once, so it must not be lost here.
            failures.append(error)

    thread = threading.Thread(target=keep_syncing)
    thread.start()
    try:
        yield
    finally:
        stop.set()
        thread.join()
    if failures:
        raise failures[0]
    for file in pending:
        file.sync()
