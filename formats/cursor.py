"""Reads the fields of a binary header in turn, and never trusts a length that it finds there."""

import struct
from typing import Any

from ..quant.errors import FormatError
from . import strings
from .sources import ByteSource
from .text import damaged

_FIRST_READ = 1 << 16
_LONGEST_READ = 8 << 20


class Cursor:
    """A position in a source. `limit` bounds the bytes taken, and with them the time and memory of a parse."""

    def __init__(self, source: ByteSource, limit: int) -> None:
        self.source = source
        self._limit = limit
        self._taken = 0  # before the buffer
        self._buffer = b""
        self._start = 0  # of the buffer, in the source
        self._at = 0  # in the buffer

    @property
    def position(self) -> int:
        return self._start + self._at

    @property
    def remaining(self) -> int:
        return self.source.size - self.position

    def error(self, code: str, cause: str, remedy: str = "") -> FormatError:
        return FormatError.of(code, self.source.name, cause, remedy)

    def damaged(self, cause: str) -> FormatError:
        return damaged(self.source.name, cause)

    def expect(self, count: int, what: str) -> None:
        """Refuses a claim that `count` more header bytes follow, if they cannot."""
        self._within_file(count, what)
        if self._taken + self._at + count > self._limit:
            raise self.error("over-limit", f"{what} takes the header past the limit of {self._limit >> 20} MiB")

    def take(self, count: int, what: str) -> bytes:
        if not 0 <= count <= len(self._buffer) - self._at:
            self._fill(count, what)
        self._at += count
        return self._buffer[self._at - count : self._at]

    def unpack(self, fields: str, what: str) -> tuple[Any, ...]:
        """Little-endian fields, in the notation of `struct`."""
        return struct.unpack("<" + fields, self.take(struct.calcsize("<" + fields), what))

    def skip(self, count: int, what: str) -> None:
        """Passes over data without reading it."""
        self._within_file(count, what)
        self._taken += self._at
        self._buffer = self._buffer[self._at + count :]
        self._start += self._at + count
        self._at = 0

    def strings(self, count: int, what: str) -> list[str]:
        """Strings that each follow a 64-bit length."""
        self.expect(8 * count, what)
        found: list[str] = []
        while len(found) < count:
            # The careful path takes one string, which refills the buffer; then come all that are in it.
            found.append(self.take(self.unpack("Q", what)[0], what).decode("utf-8", "surrogateescape"))
            self._at = strings.unpack(self._buffer, self._at, count - len(found), found)
        return found

    def _within_file(self, count: int, what: str) -> None:
        if not 0 <= count <= self.remaining:
            raise self.error(
                "damaged-file",
                f"cut short or damaged: {what} needs {count:,} bytes at offset {self.position:,}, but the file has "
                f"{self.source.size:,} in all",
                "download or write it again",
            )

    def _fill(self, count: int, what: str) -> None:
        self.expect(count, what)
        self.skip(0, what)
        # Reads double in size, so that a long header costs few requests to a server.
        ahead = min(max(self._taken, _FIRST_READ), _LONGEST_READ)
        wanted = min(count + ahead, self.remaining, self._limit - self._taken) - len(self._buffer)
        self._buffer += self.source.read(self._start + len(self._buffer), wanted).tobytes()
