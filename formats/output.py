"""Files that appear whole or not at all: written beside their destination, synced, then renamed."""

import errno
import os
import shutil
import sys
from collections.abc import Collection, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from ..quant.errors import GGUFSmithError
from .model import Layout
from .sources import Bytes

# Some systems refuse, or cut short, a single write of 2 GiB.
_LONGEST_WRITE = 64 << 20


def partial_path(path: Path) -> Path:
    return path.with_name(path.name + ".partial")


def check_destination(path: Path, inputs: Collection[Path]) -> None:
    """Refuses a path whose replacement would destroy an input, or anything that is not a plain file."""
    for written in filter(Path.exists, (path, partial_path(path))):
        if not written.is_file():
            raise GGUFSmithError.of("bad-output", written, "exists and is not a plain file", "choose another output")
        if any(map(written.samefile, inputs)):
            raise GGUFSmithError.of(
                "bad-output", written, "the output would overwrite an input", "choose another output"
            )


def check_free_space(folder: Path, needed: int, purpose: str = "the output") -> None:
    if needed > (free := shutil.disk_usage(folder).free):
        raise GGUFSmithError.of(
            "no-space",
            folder,
            f"{purpose} needs {needed:,} bytes and only {free:,} are free",
            "free some space, or use another disk",
        )


def space_held(path: Path) -> int:
    """The disk that a file takes up, if it exists. An unfinished one is full of holes, where the system has those."""
    if not path.exists():
        return 0
    status = path.stat()
    return status.st_size if sys.platform == "win32" else status.st_blocks * 512


def write_at(path: Path, offset: int, data: Bytes | bytes) -> None:
    """Writes into an existing file. Nothing stays open, so any thread or machine may call this."""
    view = memoryview(data if isinstance(data, bytes) else data.reshape(-1).data)
    with naming(path), path.open("r+b", buffering=0) as file:
        file.seek(offset)
        while view:
            view = view[file.write(view[:_LONGEST_WRITE]) :]


class PendingFile:
    """The unfinished form of an output. It is locked, so that two runs with one destination cannot mix their work."""

    def __init__(self, destination: Path) -> None:
        self.destination = destination
        self.path = partial_path(destination)
        if self.path.is_symlink():
            self.path.unlink()
        self._file = self.path.open("ab", buffering=0)
        # A run that held the lock until just now may have renamed the file that we opened.
        if not (_lock(self._file.fileno()) and os.path.samestat(os.fstat(self._file.fileno()), self.path.stat())):
            self._file.close()
            raise GGUFSmithError.of(
                "bad-output", destination, "another run is writing this file", "wait, or choose another output"
            )

    def start(self, layout: Layout) -> None:
        """Discards whatever an earlier run left, and writes all but the tensors."""
        with naming(self.destination):
            self._file.truncate(0)
            self._file.truncate(layout.size)
        for offset, header in layout.headers.items():
            write_at(self.path, offset, header)

    def sync(self) -> None:
        with naming(self.destination):
            os.fsync(self._file.fileno())

    def uncache(self) -> None:
        """Frees the memory of what has been synced, which would else push the source out of the page cache."""
        if sys.platform == "linux":
            with suppress(OSError):
                os.posix_fadvise(self._file.fileno(), 0, 0, os.POSIX_FADV_DONTNEED)

    def publish(self) -> None:
        """Gives the synced file its final name."""
        with self._letting_go():
            self.path.replace(self.destination)

    def discard(self) -> None:
        if not self._file.closed:
            with self._letting_go():
                self.path.unlink(missing_ok=True)

    def release(self) -> None:
        """For a holder that only needed the lock: what an interrupted run left stays."""
        if not self._file.closed and os.fstat(self._file.fileno()).st_size == 0:
            self.discard()
        self.close()

    def close(self) -> None:
        self._file.close()

    @contextmanager
    def _letting_go(self) -> Iterator[None]:
        # Windows neither renames nor removes an open file. Elsewhere the lock is held until the name is gone.
        if sys.platform == "win32":
            self.close()
        yield
        self.close()


def write_whole(path: Path, content: bytes) -> None:
    """Writes a small file, which appears whole or not at all."""
    path.parent.mkdir(parents=True, exist_ok=True)
    pending = PendingFile(path)
    try:
        pending.start(Layout(len(content), {0: content}, {}))
        pending.sync()
        pending.publish()
    finally:
        pending.discard()


@contextmanager
def naming(path: Path) -> Iterator[None]:
    """Errors of writes, such as a full disk, carry no file name of their own."""
    try:
        yield
    except OSError as error:
        error.filename = error.filename or os.fspath(path)
        raise


def _lock(descriptor: int) -> bool:
    """False if another run holds the file. A file system without locks counts as free."""
    try:
        if sys.platform == "win32":
            import msvcrt

            # Windows' locks also bar writes, so the locked byte lies past the end of any file.
            os.lseek(descriptor, 1 << 43, os.SEEK_SET)
            msvcrt.locking(descriptor, msvcrt.LK_NBLCK, 1)
        else:
            import fcntl

            fcntl.flock(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
    except OSError as error:
        return error.errno not in (errno.EACCES, errno.EAGAIN)
    return True
