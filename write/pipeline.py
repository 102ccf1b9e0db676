"""Carries out a plan: checks the destinations, runs the chunks, then gives the files their names."""

from collections.abc import Generator, Sequence
from contextlib import closing
from dataclasses import dataclass
from itertools import chain
from typing import Literal, TypeAlias, get_args

from ..formats.sources import ByteSource, is_local
from ..quant.errors import GGUFSmithError, OptionError, note
from ..quant.threads import Workers, on_threads
from .chunks import CHUNK_VALUES, transfers_of
from .context import WriteContext
from .guards import check_destinations, warn_of_stale_shards
from .journal import Journal
from .plan import PlannedFile
from .tasks import Backlog, Report
from .unfinished import Unfinished

Executor: TypeAlias = Literal["local", "ray"]
EXECUTORS = get_args(Executor)
Outputs: TypeAlias = Sequence[Sequence[PlannedFile]]
"""The files of each model: one, or its shards."""
_Failures: TypeAlias = dict[int, GGUFSmithError | OSError]

# A request to a server is worth more rows than a read from a disk, and several wait while others are encoded.
_REMOTE_CHUNK_VALUES = 4 * CHUNK_VALUES
_FETCHERS = 8
# A task takes one of a thread's shares of the work that is left: few tasks cost little, and short ones at the end leave
# no thread idle. It is about a fifth of a second of the usual types, at most.
_TASK_VALUES, _SHARES, _LAST_SHARES = 128 * CHUNK_VALUES, 4, 64
# A value is held as it was read, as float32, and encoded: in 4 bytes each, at most.
_BYTES_PER_VALUE = 12


@dataclass(frozen=True)
class Writers(Workers):
    executor: Executor = "local"
    buffer_mebibytes: int | None = None
    """The most that all threads together may hold of the weights."""

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.buffer_mebibytes is not None and self.buffer_mebibytes < 1:
            cause = f"it is a number of MiB, and must be at least 1, not {self.buffer_mebibytes}"
            raise OptionError.of("bad-option", "--max-buffer-size", cause)

    def chunk_values(self, remote: bool) -> int:
        usual = _REMOTE_CHUNK_VALUES if remote else CHUNK_VALUES
        if self.buffer_mebibytes is None:
            return usual
        return max(1, min(usual, (self.buffer_mebibytes << 20) // (_BYTES_PER_VALUE * self.count)))


def write_files(files: Sequence[PlannedFile], inputs: Sequence[ByteSource], writers: Writers) -> None:
    """Writes one model, whole or not at all."""
    write_outputs([files], inputs, writers)


def write_outputs(outputs: Outputs, inputs: Sequence[ByteSource], writers: Writers, resume: bool | None = None) -> None:
    """Writes several models in one pass. Each appears whole, or else leaves older files of its names untouched.

    If one is refused, the others are finished before that is raised.
    """
    files = list(chain(*outputs))
    check_destinations(files, inputs)
    remote = not all(map(is_local, inputs))
    values = writers.chunk_values(remote)
    transfers = list(transfers_of(outputs, values))
    total, chunks = sum(each.tensor.size for each in transfers), sum(each.division.chunks for each in transfers)
    failures: _Failures = {}
    with Unfinished(files, Journal(files, chunks, values), resume=resume) as work:
        backlog = Backlog(transfers, work.chunks, failures)
        done = total - backlog.size
        with closing(_execute(backlog, writers, remote)) as reports:
            for report in reports:
                for number, refusal in report.refusals.items():
                    failures.setdefault(number, refusal)
                if len(failures) == len(outputs):
                    raise next(iter(failures.values()))
                # The count stops at a refusal, so that a resumed run meets it again.
                if not failures:
                    work.chunks += report.chunks
                done += report.size
                writers.report("Writing", done, total)
        _publish(outputs, failures, work, inputs)


def _publish(outputs: Outputs, failures: _Failures, work: Unfinished, inputs: Sequence[ByteSource]) -> None:
    """Gives each finished output its name, then raises the first failure, if there is one."""
    work.sync()
    kept = []
    for number, files in enumerate(outputs):
        if number in failures:
            work.discard(files)
            continue
        try:
            work.publish(files)
        except OSError as error:
            failures[number] = error
        else:
            kept.append(files)
    for files in kept:
        warn_of_stale_shards(files, inputs)
    if failures:
        first = next(iter(failures.values()))
        cause = f"it is finished and kept, though {', '.join(outputs[n][0].path.name for n in failures)} failed"
        for files in kept:
            # Not a Python warning, which a strict filter would raise in place of the failure.
            note("output-kept", files[0].path, cause)
            first.add_note(f"{files[0].path}: {cause}")
        raise first


def _execute(backlog: Backlog, writers: Writers, remote: bool) -> Generator[Report, None, None]:
    if writers.executor == "ray":
        from .cluster import on_ray

        return on_ray(backlog, writers.count)
    count = writers.count
    if remote:
        context, tasks, threads = WriteContext(cores=count), backlog.tasks(1, 1), count + _FETCHERS
    else:
        least = backlog.size // (_LAST_SHARES * count)
        context, tasks, threads = WriteContext(), backlog.tasks(least, _TASK_VALUES, _SHARES * count), count
    return on_threads(lambda task: task.run(context), tasks, threads, context.stop)
