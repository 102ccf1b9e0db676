"""Carries out a plan: checks the destinations, runs the chunks, then gives the files their names."""

import threading
from collections import Counter
from collections.abc import Callable, Generator, Iterable, Sequence
from contextlib import closing
from dataclasses import dataclass
from itertools import islice
from pathlib import Path
from typing import Literal, TypeAlias, get_args

from ..formats import output
from ..formats.gguf import shards
from ..formats.sources import ByteSource, FileSource, MemorySource
from ..quant.codec import SEARCHES, Search
from ..quant.errors import OptionError, warn
from .chunks import CHUNK_VALUES, Chunk, chunks_of
from .executors import on_threads, thread_count
from .journal import Journal, journal_path
from .plan import PlannedFile
from .unfinished import Unfinished

Progress: TypeAlias = Callable[[str, int, int], None]
"""Called with the name of a stage, the work done in it, and its total."""
Executor: TypeAlias = Literal["local", "ray"]
EXECUTORS = get_args(Executor)

# A request to a server is worth more rows than a read from a disk, and several wait while others are encoded.
_REMOTE_CHUNK_VALUES = 4 * CHUNK_VALUES
_FETCHERS = 8


@dataclass(frozen=True)
class Run:
    """How to do the work. Only `search` changes the bytes written."""

    search: Search | None = None
    """None is for a plan that copies every tensor: their bytes then go unchecked."""
    threads: int | None = None
    progress: Progress | None = None
    resume: bool | None = None
    """Whether to go on from an interrupted run. None is for a job that cannot, which then leaves nothing behind."""
    executor: Executor = "local"
    max_chunk_values: int | None = None

    def __post_init__(self) -> None:
        thread_count(self.threads)
        if self.search not in (None, *SEARCHES):
            raise OptionError(f"unknown search {self.search!r}; choose from {', '.join(SEARCHES)}")
        if self.executor not in EXECUTORS:
            raise OptionError(f"unknown executor {self.executor!r}; choose from {', '.join(EXECUTORS)}")

    def report(self, stage: str, done: int, total: int) -> None:
        if self.progress:
            self.progress(stage, done, total)


def write_files(files: Sequence[PlannedFile], inputs: Sequence[ByteSource], run: Run) -> None:
    """Writes all of the files or, on any failure, none: older files of the same names are then untouched."""
    check_destinations(files, inputs)
    remote = not all(isinstance(source, FileSource | MemorySource) for source in inputs)
    chunk_values = _REMOTE_CHUNK_VALUES if remote else CHUNK_VALUES
    chunk_values = min(chunk_values, run.max_chunk_values or chunk_values)
    sizes = [chunk.size for chunk in chunks_of(files, run.search, chunk_values)]
    with Unfinished(files, Journal(files, len(sizes), run.search, chunk_values), resume=run.resume) as work:
        done, total = sum(sizes[: work.chunks]), sum(sizes)
        chunks = islice(chunks_of(files, run.search, chunk_values), work.chunks, None)
        with closing(_execute(chunks, run, remote)) as finished:
            for chunk in finished:
                work.chunks += 1
                done += chunk.size
                run.report("Writing", done, total)
        work.publish()
    _warn_of_stale_shards(files, inputs)


def _warn_of_stale_shards(files: Sequence[PlannedFile], inputs: Sequence[ByteSource]) -> None:
    """An earlier run that split the model otherwise leaves shards, which a pattern such as `NAME-*` also matches."""

    def split_of(path: Path) -> tuple[Path, str]:
        """What all shards of a model have in common, and what those of one split of it have: `-of-0000N.gguf`."""
        return path.with_name(shards.shard_name(path.name, 0, 0)), "".join(path.name.rpartition("-of-")[1:])

    written = {split_of(file.path) for file in files}
    models = {model for model, _ in written}
    read = {source.path.resolve() for source in inputs if isinstance(source, FileSource)}
    stale = sorted(
        path.name
        for folder in {model.parent for model in models}
        for path in folder.glob("*-?????-of-?????.gguf")
        if split_of(path)[0] in models and split_of(path) not in written and path.resolve() not in read
    )
    if stale:
        more = f" and {len(stale) - 8} more" if stale[8:] else ""
        warn(f"shards of an earlier run lie beside the new output; delete them: {', '.join(stale[:8])}{more}")


def _execute(chunks: Iterable[Chunk], run: Run, remote: bool) -> Generator[Chunk, None, None]:
    threads = thread_count(run.threads)
    if run.executor == "ray":
        from .cluster import on_ray

        return on_ray(chunks, threads)
    cores = threading.Semaphore(threads)

    def work(chunk: Chunk) -> None:
        rows = chunk.read()
        with cores:
            chunk.write(rows)

    return on_threads(work, chunks, threads + _FETCHERS * remote)


def check_destinations(files: Sequence[PlannedFile], inputs: Sequence[ByteSource], scratch: int = 0) -> None:
    """Refuses files that would replace an input or overfill a disk, and makes their folders.

    `scratch` is the bytes that calibration will keep beside them.
    """
    protected = [source.path for source in inputs if isinstance(source, FileSource)]
    needed = Counter[Path]()
    for file in files:
        output.check_destination(file.path, protected)
        output.check_destination(journal_path(file), protected)
        needed[file.path.parent] += file.layout.size - output.space_held(output.partial_path(file.path))
    for folder, size in needed.items():
        folder.mkdir(parents=True, exist_ok=True)
        output.check_free_space(
            folder, size + scratch, "the output with calibration's scratch files" if scratch else "the output"
        )
