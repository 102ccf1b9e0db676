"""The record that lets an interrupted run go on: what the job was, and how many of its chunks are safely on disk."""

import hashlib
import json
import pickle
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path
from types import SimpleNamespace
from typing import Any

from ..formats.output import partial_path
from ..formats.text import read_json
from ..quant.errors import FormatError, GGUFSmithError, warn
from ..quant.version import VERSION
from .plan import PlannedFile


def journal_path(file: PlannedFile) -> Path:
    return file.path.with_name(file.path.name + ".resume")


class Journal:
    """Chunks finish in a fixed order, so one number says which are done. It is kept beside the first file.

    Each other file has a record too, which only names the job: another run may have started that one file anew.
    Use a journal only while its files are locked.
    """

    def __init__(self, files: Sequence[PlannedFile], total: int, *settings: object) -> None:
        self._files = files
        self._total = total
        self._settings = settings
        self._fingerprint = ""
        self._others_marked = False

    def finished_chunks(self) -> int:
        """What an earlier run of this same job left, if anything. Another job's work is refused, and left alone."""
        records = [self._read(file) for file in self._files]
        done, stamps = records[0].get("chunks"), records[0].get("stamps")
        if type(done) is not int or not 0 < done <= self._total or not isinstance(stamps, list):
            return 0
        for file, record in zip(self._files, records, strict=True):
            is_unfinished = partial_path(file.path).stat().st_size == file.layout.size
            # The earlier run stopped while it was renaming its files.
            is_renamed = done == self._total and file.path.exists() and _stamp(file.path) in stamps
            if not record or not (is_unfinished or is_renamed):
                warn("cannot-resume", partial_path(file.path), "missing or changed, so the work starts again")
                return 0
        return done

    def record(self, chunks: int) -> None:
        """Call it only after those chunks are synced. A record that gets lost costs time and nothing else."""
        with suppress(OSError):
            if not self._others_marked:
                for file in self._files[1:]:
                    self._write(file)
                self._others_marked = True
            finished = self._files if chunks == self._total else ()
            self._write(self._files[0], chunks=chunks, stamps=[_stamp(partial_path(file.path)) for file in finished])

    def remove(self) -> None:
        for path in map(journal_path, self._files):
            path.unlink(missing_ok=True)
            partial_path(path).unlink(missing_ok=True)

    def _read(self, file: PlannedFile) -> dict[str, Any]:
        try:
            record = read_json(journal_path(file))
        except (FileNotFoundError, FormatError):
            return {}
        if record.get("job") != self._job():
            raise GGUFSmithError.of(
                "cannot-resume",
                file.path,
                "the unfinished file is from another source, other options or another version of ggufsmith",
                "repeat that command with that version, or leave out --resume to start again",
            )
        return record

    def _write(self, file: PlannedFile, **fields: object) -> None:
        path = journal_path(file)
        partial_path(path).write_text(json.dumps({"job": self._job(), **fields}), encoding="utf-8")
        partial_path(path).replace(path)

    def _job(self) -> str:
        """A hash of all that decides the bytes. Lazy tensors are data, down to each source's size and version."""
        if not self._fingerprint:
            files = [(file.path.name, file.layout, file.tensors, file.search) for file in self._files]
            self._fingerprint = fingerprint(self._settings, files)
        return self._fingerprint


def fingerprint(*values: object) -> str:
    """A hash of the values, and of ggufsmith's version."""
    digest = hashlib.sha256()
    pickler = pickle.Pickler(SimpleNamespace(write=digest.update), protocol=5)
    pickler.fast = True  # by value, whichever objects happen to be shared
    pickler.dump((VERSION, *values))
    return digest.hexdigest()


def _stamp(path: Path) -> list[int]:
    """What a rename keeps of a file, and an older one of the same name lacks."""
    status = path.stat()
    return [status.st_ino, status.st_size, status.st_mtime_ns]
