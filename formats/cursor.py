"""Reads the fields of a binary header in turn, and never trusts a length that it finds there."""

import struct
from typing import Any

from ..quant.errors import FormatError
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
        """Strings that each follow a 64-bit length. A vocabulary is most of a header, so this loop is kept tight."""
        self.expect(8 * count, what)
        length_at = struct.Struct("<Q").unpack_from
        found: list[str] = []
        while len(found) < count:
            # The careful path takes one string, which refills the buffer; the loop takes all that are then in it.
            found.append(self.take(self.unpack("Q", what)[0], what).decode("utf-8", "surrogateescape"))
            buffer, at, last = self._buffer, self._at, len(self._buffer) - 8
            for _ in range(count - len(found)):
                if at > last or (end := at + 8 + length_at(buffer, at)[0]) > last:
                    break
                found.append(buffer[at + 8 : end].decode("utf-8", "surrogateescape"))
                at = end
            self._at = at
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
