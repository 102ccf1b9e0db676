"""The files of a run, from their creation until they get their names, are removed, or are left for `--resume`."""

import math
import threading
import time
from collections.abc import Sequence
from contextlib import ExitStack
from typing import Self

from ..formats import output
from ..formats.gguf import shards
from ..quant.errors import TransferError, warn
from .journal import Journal
from .plan import PlannedFile

_SYNC_SECONDS = 0.1
# An interrupted run that lasted this long keeps its work, even if it was not started with --resume.
WORTH_KEEPING_SECONDS = 60
INTERRUPTIONS = (KeyboardInterrupt, SystemExit, OSError, MemoryError, TransferError)


class Unfinished:
    """The caller counts finished work in `chunks`.

    A thread sends data to the disk while more is encoded, so that the last sync has little left to do, and
    notes in the journal how far that has come.
    """

    def __init__(self, files: Sequence[PlannedFile], journal: Journal, *, resume: bool | None) -> None:
        self._journal = journal
        self._keep_from = time.monotonic() + {True: 0, False: WORTH_KEEPING_SECONDS, None: math.inf}[resume]
        self._stop = threading.Event()
        self._failure: OSError | None = None
        self._syncer = threading.Thread(target=self._keep_syncing)
        with ExitStack() as undo:
            self._pending = []
            for file in files:
                self._pending.append(pending := output.PendingFile(file.path))
                undo.callback(pending.release)
            self.chunks = self._recorded = self._inherited = journal.finished_chunks() if resume else 0
            if not self._inherited:
                journal.remove()
                for pending, file in zip(self._pending, files, strict=True):
                    undo.callback(pending.discard)
                    pending.start(file.layout)
            # The earlier run had already given these their names.
            for pending, file in zip(list(self._pending), files, strict=True):
                if pending.path.stat().st_size != file.layout.size:
                    pending.discard()
                    self._pending.remove(pending)
            undo.pop_all()

    def __enter__(self) -> Self:
        self._syncer.start()
        return self

    def __exit__(self, kind: object, error: BaseException | None, traceback: object) -> None:
        """Files that have no name yet are left for `--resume` if they hold work worth keeping, and else removed."""
        self._stop_syncing()
        is_worth_keeping = isinstance(error, INTERRUPTIONS) and time.monotonic() >= self._keep_from
        if error and self._pending and (is_worth_keeping or self._inherited):
            if self.chunks > self._recorded:
                self._try_to_sync()
            if self._recorded:
                for pending in self._pending:
                    pending.close()
                remedy = "the same command with --resume goes on from there"
                warn("work-kept", self._pending[0].path, "the finished work is kept in this file", remedy)
                return
        self._journal.remove()
        for pending in self._pending:
            pending.discard()

    def sync(self) -> None:
        """Call it once all is written, and before `publish`."""
        self._stop_syncing()
        self._try_to_sync()
        if self._failure:
            raise self._failure

    def publish(self, files: Sequence[PlannedFile]) -> None:
        """Gives the files of one model their names."""
        ready = self._pending_of(files)
        # A model is opened by its first shard. The old one goes first and the new one comes last, so that no
        # moment offers shards of two runs as one model.
        for pending in ready:
            if shards.leads_others(pending.destination.name):
                pending.destination.unlink(missing_ok=True)
        for pending in reversed(ready):
            pending.publish()
            self._pending.remove(pending)

    def discard(self, files: Sequence[PlannedFile]) -> None:
        """Removes the files of a model that was refused, which no `--resume` could finish."""
        for pending in self._pending_of(files):
            pending.discard()
            self._pending.remove(pending)

    def _pending_of(self, files: Sequence[PlannedFile]) -> list[output.PendingFile]:
        paths = {file.path for file in files}
        return [pending for pending in self._pending if pending.destination in paths]

    def _keep_syncing(self) -> None:
        while not self._stop.wait(_SYNC_SECONDS):
            if self.chunks > self._recorded:
                self._try_to_sync()
                for pending in self._pending:
                    pending.uncache()

    def _stop_syncing(self) -> None:
        self._stop.set()
        self._syncer.join()

    def _try_to_sync(self) -> None:
        # The system reports a lost write only once, so after one failure no later sync can be believed.
        if self._failure is None:
            chunks = self.chunks
            try:
                for pending in self._pending:
                    pending.sync()
            except OSError as error:
                self._failure = error
            else:
                if self._keep_from < math.inf:
                    self._journal.record(chunks)
                self._recorded = chunks
