"""Replaces a GGUF header in place, so that a crash at any point leaves one of the two headers whole.

    1. The old header is appended to the file, where no reader looks.   The file is the old one.
    2. The first 24 bytes become a mark that points to that copy.       We read the copy; llama.cpp refuses the file.
    3. The new header is written, but for its first 24 bytes.
    4. Those replace the mark.                                          The file is the new one.
    5. The copy is cut off.

Each step is synced before the next. This relies on a disk writing one sector whole or not at all.
"""

import os
import struct
from pathlib import Path

import numpy as np

from ..output import write_at
from ..sources import ByteSource, FileSource, head
from . import spec

_MARK = struct.Struct("<8sQQ")  # in place of the version and the two counts: EDIT, the copy's offset, its length
_EDITING = spec.MAGIC + b"EDIT"
_COPY_TAG = b"ggufsmith: the header before an edit\n"
_SECTOR = 512


def saved_header(source: ByteSource) -> range | None:
    """Where the copy of the header lies, if an edit stopped midway."""
    start = head(source, _MARK.size)
    if len(start) < _MARK.size or not start.startswith(_EDITING):
        return None
    _, offset, length = _MARK.unpack(start)
    tag = offset - len(_COPY_TAG)
    plausible = _MARK.size <= length <= min(tag, spec.MAX_HEADER_BYTES + spec.MAX_ALIGNMENT)
    is_copy = plausible and offset + length <= source.size and source.read(tag, len(_COPY_TAG)).tobytes() == _COPY_TAG
    return range(offset, offset + length) if is_copy else None


def replace_header(source: FileSource, header: bytes) -> None:
    """`header` must end where the data starts."""
    old = source.read(0, len(header))
    differs = old != np.frombuffer(header, np.uint8)
    if not differs.any():
        return
    first, last = int(differs.argmax()), len(header) - 1 - int(differs[::-1].argmax())
    if first // _SECTOR == last // _SECTOR:
        _write(source.path, first, header[first : last + 1])
        return
    try:
        _write(source.path, source.size, _COPY_TAG + old.tobytes())
        _write(source.path, 0, _MARK.pack(_EDITING, source.size + len(_COPY_TAG), len(header)))
        _install(source.path, header)
    finally:
        roll_back(source.path)
        _truncate(source.path, source.size)


def roll_back(path: Path) -> bool:
    """Undoes an edit that stopped midway, if there is one."""
    source = FileSource.open(path)
    if saved := saved_header(source):
        _install(path, source.read(saved.start, len(saved)).tobytes())
        _truncate(path, saved.start - len(_COPY_TAG))
    return bool(saved)


def drop_copy(source: FileSource, data: range, alignment: int) -> bool:
    """Cuts off the copy that a crash left behind the tensors, which lie in `data`. False if there is none."""
    # It follows their padding, unless the file had more bytes of its own. Then a whole copy is found from the end.
    for start in (data.stop, max(data.stop, source.size - data.start - len(_COPY_TAG))):
        tail = source.read(start, min(source.size - start, alignment + len(_COPY_TAG))).tobytes()
        if _COPY_TAG in tail:
            _truncate(source.path, start + tail.index(_COPY_TAG))
            return True
    return False


def _install(path: Path, header: bytes) -> None:
    _write(path, _MARK.size, header[_MARK.size :])
    _write(path, 0, header[: _MARK.size])


def _write(path: Path, offset: int, data: bytes) -> None:
    write_at(path, offset, data)
    with path.open("r+b") as file:
        os.fsync(file.fileno())


def _truncate(path: Path, size: int) -> None:
    with path.open("r+b") as file:
        file.truncate(size)
        os.fsync(file.fileno())
