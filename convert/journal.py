"""The record that lets an interrupted run go on: what the job was, and how many of its chunks are safely on disk."""

import hashlib
import json
import pickle
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path
from types import SimpleNamespace

from ..formats.output import partial_path
from ..formats.text import read_json
from ..quant.errors import FormatError, GGUFSmithError, warn
from .plan import PlannedFile


def journal_path(files: Sequence[PlannedFile]) -> Path:
    return files[0].path.with_name(files[0].path.name + ".resume")


class Journal:
    """Chunks finish in a fixed order, so one number says which are done."""

    def __init__(self, files: Sequence[PlannedFile], *settings: object) -> None:
        self.path = journal_path(files)
        self._files = files
        self._settings = settings
        self._fingerprint = ""

    def finished_chunks(self, total: int) -> int:
        """What an earlier run of this same job left, if anything. Another job's work is refused, and left alone."""
        try:
            record = read_json(self.path)
        except (FileNotFoundError, FormatError):
            return 0
        if record.get("job") != self._job():
            raise GGUFSmithError(
                f"{self._files[0].path}: the unfinished file is from another source, other options or another "
                "version of ggufsmith; repeat that command, or leave out --resume to start again"
            )
        done = record.get("chunks")
        if type(done) is not int or not 0 <= done <= total:
            return 0
        for file in self._files:
            unfinished = partial_path(file.path)
            # The earlier run stopped while it was renaming its files.
            if done == total and not unfinished.exists() and file.path.exists():
                file.path.replace(unfinished)
            if not unfinished.exists() or unfinished.stat().st_size != file.layout.size:
                warn(f"{unfinished}: missing or of the wrong size, so the work starts again")
                return 0
        return done

    def record(self, chunks: int) -> None:
        """Call it only after those chunks are synced. A record that gets lost costs time and nothing else."""
        with suppress(OSError):
            partial_path(self.path).write_text(json.dumps({"job": self._job(), "chunks": chunks}), encoding="utf-8")
            partial_path(self.path).replace(self.path)

    def remove(self) -> None:
        self.path.unlink(missing_ok=True)
        partial_path(self.path).unlink(missing_ok=True)

    def _job(self) -> str:
        """A hash of all that decides the bytes. Lazy tensors are data, down to each source's size and version."""
        if not self._fingerprint:
            from importlib.metadata import version  # slow to import

            digest = hashlib.sha256()
            pickler = pickle.Pickler(SimpleNamespace(write=digest.update), protocol=5)
            pickler.fast = True  # by value, whichever objects happen to be shared
            files = [(file.path.name, file.layout, file.tensors) for file in self._files]
            pickler.dump((version("ggufsmith"), self._settings, files))
            self._fingerprint = digest.hexdigest()
        return self._fingerprint
