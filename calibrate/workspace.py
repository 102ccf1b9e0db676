"""Calibration's folder, and the journal from which `--resume` goes on."""

import json
import os
import shutil
import tempfile
import time
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from ..formats.output import PendingFile, naming, space_held, write_whole
from ..formats.text import read_json
from ..quant.errors import FormatError, GGUFSmithError, warn
from ..write import unfinished
from ..write.journal import fingerprint
from .heap import release_freed_memory

Steps = dict[str, Callable[[], Iterable[str] | None]]
"""By name. Each may return patterns for the files that are needed no longer."""


class Workspace:
    """The work is a series of named steps. A step leaves its results in `kept`, and never changes an earlier one's."""

    def __init__(self, folder: Path, resume: bool) -> None:
        self.folder, self.kept, self.temporary = folder, folder / "kept", folder / "temporary"
        self._journal = folder / "journal.json"
        self._job: dict[str, str] = {}
        self._synced: dict[str, tuple[int, int]] = {}
        self.finished: list[str] = []
        self.holds_earlier_work = self._journal.exists()
        self.kept.mkdir(exist_ok=True)
        _empty(self.temporary)
        if resume and self.holds_earlier_work:
            self._inherit()

    def begin(self) -> None:
        """Call it before writing. Work that is not resumed goes only now, so that a refused command costs nothing."""
        if not self.finished:
            self._journal.unlink(missing_ok=True)
            _empty(self.kept)
            self.holds_earlier_work = False

    def clear(self) -> None:
        self._journal.unlink(missing_ok=True)
        shutil.rmtree(self.kept)
        shutil.rmtree(self.temporary)

    @property
    def bytes_held(self) -> int:
        return sum(map(space_held, self.kept.iterdir()))

    def depend_on(self, subject: str, *values: object) -> None:
        """Names some of what decides the results. Inherited work that had other values is refused, and left alone."""
        if self._job.setdefault(subject, own := fingerprint(*values)) != own:
            raise GGUFSmithError.of(
                "cannot-resume",
                self.folder,
                f"the unfinished calibration differs in its {subject}, or is from another version of ggufsmith",
                "repeat that command with that version, or leave out --resume to start again",
            )

    def run(self, steps: Steps, report: Callable[[int, int], None]) -> None:
        """Does the steps that are not finished."""
        for done, (name, step) in enumerate(steps.items()):
            if name not in self.finished:
                report(done, len(steps))
                self._finish(name, step() or ())
                release_freed_memory()
        report(len(steps), len(steps))

    def _finish(self, step: str, obsolete: Iterable[str]) -> None:
        """Its results reach the disk before the journal names it, and what it used is removed only after that."""
        _empty(self.temporary)
        unwanted = {path for pattern in obsolete for path in self.kept.glob(pattern)}
        sizes = {path.name: self._sync(path) for path in self.kept.iterdir() if path not in unwanted}
        record = {"job": self._job, "steps": [*self.finished, step], "sizes": sizes}
        write_whole(self._journal, json.dumps(record).encode())
        self.finished.append(step)
        for path in unwanted:
            path.unlink()

    def _sync(self, path: Path) -> int:
        status = path.stat()
        if self._synced.get(path.name) != (stamp := (status.st_size, status.st_mtime_ns)):
            with naming(path), path.open("r+b") as file:
                os.fsync(file.fileno())
            self._synced[path.name] = stamp
        return status.st_size

    def _inherit(self) -> None:
        try:
            record = read_json(self._journal)
            if all((self.kept / name).stat().st_size == size for name, size in record["sizes"].items()):
                self._job, self.finished = dict(record["job"]), list(record["steps"])
                return
        except (FileNotFoundError, FormatError, KeyError):
            pass
        warn("cannot-resume", self.folder, "some of its files are missing or changed, so the work starts again")


@contextmanager
def workspace_at(folder: Path, resume: bool) -> Iterator[Workspace]:
    """The folder is removed at the end, unless it holds work that is worth resuming."""
    folder.mkdir(parents=True, exist_ok=True)
    lock, began = PendingFile(folder / "lock"), time.monotonic()
    try:
        workspace = Workspace(folder, resume)
        try:
            yield workspace
        except BaseException as error:
            is_long = resume or time.monotonic() - began >= unfinished.WORTH_KEEPING_SECONDS
            can_go_on = workspace.finished and not _would_recur(error)
            if not (workspace.holds_earlier_work or (can_go_on and is_long)):
                _remove(workspace, lock)
            elif can_go_on:
                _empty(workspace.temporary)
                remedy = "the same command with --resume goes on from there"
                warn("work-kept", folder, "the finished layers are kept in this folder", remedy)
            raise
        _remove(workspace, lock)
    finally:
        lock.close()


@contextmanager
def temporary_workspace() -> Iterator[Workspace]:
    with tempfile.TemporaryDirectory(prefix="calibration.") as folder:
        yield Workspace(Path(folder), resume=False)


def _would_recur(error: BaseException) -> bool:
    """Only our own refusals are known to. torch reports even a lack of memory as a RuntimeError."""
    is_refusal = isinstance(error, GGUFSmithError) and error.notice.code != "no-space"
    return is_refusal and not isinstance(error, unfinished.INTERRUPTIONS)


def _empty(folder: Path) -> None:
    if folder.exists():
        shutil.rmtree(folder)
    folder.mkdir()


def _remove(workspace: Workspace, lock: PendingFile) -> None:
    workspace.clear()
    lock.discard()
    with suppress(OSError):  # it may be the user's link to another disk
        workspace.folder.rmdir()
