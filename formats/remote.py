"""Files on a web server or the Hub, read by range requests."""

import errno
import re
import time
from collections.abc import Iterator, Mapping
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import dataclass, field
from http import HTTPStatus
from http.client import responses
from typing import Self
from urllib.parse import quote, unquote, urljoin, urlsplit

import numpy as np
from huggingface_hub.errors import OfflineModeIsEnabled

from ..quant.errors import FormatError, TransferError, UnsupportedError, warn
from .sources import Bytes, redacted
from .transport import HttpError, InvalidUrl, Reply, cause_of, send

RETRIES = 5
FIRST_WAIT_SECONDS = 1.0
# The Hub counts requests in windows of five minutes.
MAX_WAIT_SECONDS = 600
# From a server that ignores ranges, this much is read and thrown away at most. It covers any header.
MAX_SKIPPED_BYTES = 256 << 20

_HEAD_BYTES = 192 << 10
_CONTENT_RANGE = re.compile(r"bytes (\d+)-\d+/(\d+)")
_TRANSIENT_STATUSES = (408, 429, 500, 502, 503, 504)
# In a RateLimit header: no request remains, for so many seconds.
_RATE_LIMIT_RESET = re.compile(r"\br\s*=\s*0\s*;\s*t\s*=\s*(\d+)")

# The Hub limits the rate of requests, and answers each with a signed link. That link is used until it expires.
_signed_urls: dict[str, str] = {}


@dataclass(frozen=True)
class HttpSource:
    url: str
    size: int
    version: str
    """The ETag, if the server gives one."""
    head: bytes = field(default=b"", repr=False, compare=False)
    """The first bytes, which came with the reply that told the size. Most safetensors headers fit in them."""

    @classmethod
    def open(cls, url: str) -> Self:
        with _as_transfer_errors(url), _request(url, 0, _HEAD_BYTES) as reply:
            position, size = _content_range(url, reply)
            head = b"".join(_body(reply, 0, _HEAD_BYTES)) if position == 0 else b""
            return cls(url, size, reply.headers.get("etag", ""), head)

    def __reduce__(self) -> tuple[object, ...]:
        return HttpSource, (self.url, self.size, self.version)

    @property
    def name(self) -> str:
        return redacted(self.url)

    @property
    def filename(self) -> str:
        return unquote(urlsplit(self.url).path.rpartition("/")[2])

    def sibling(self, filename: str) -> Self:
        return self.open(urljoin(self.url, quote(filename)))

    def read(self, offset: int, count: int) -> Bytes:
        data = np.empty(count, np.uint8)
        known = self.head[offset : offset + count]
        filled, stalls = len(known), 0
        data[:filled] = np.frombuffer(known, np.uint8)
        with _as_transfer_errors(self.url):
            # A request is repeated until a reply begins. One that breaks off later is continued here.
            while filled < count:
                before = filled
                for piece in self._pieces(offset + filled, count - filled):
                    data[filled : filled + len(piece)] = np.frombuffer(piece, np.uint8)
                    filled += len(piece)
                stalls = 0 if filled > before else stalls + 1
                if stalls > RETRIES:
                    raise TransferError.of(
                        "transfer-failed", self.name, "the connection keeps dropping", "try again later"
                    )
                if stalls:
                    time.sleep(FIRST_WAIT_SECONDS * stalls)
        return data

    def _pieces(self, offset: int, count: int) -> Iterator[bytes]:
        """As much of a range as one reply delivers."""
        with _request(self.url, offset, count) as reply:
            position, size = _content_range(self.url, reply)
            if (size, reply.headers.get("etag", "")) != (self.size, self.version):
                raise FormatError.of(
                    "cache-changed", self.name, "the file changed while it was being read", "run the command again"
                )
            if not 0 <= offset - position <= MAX_SKIPPED_BYTES:
                raise UnsupportedError.of(
                    "transfer-failed", self.name, "the server ignores range requests", "download the file instead"
                )
            yield from _body(reply, offset - position, count)


def _body(reply: Reply, skip: int, count: int) -> Iterator[bytes]:
    """`count` bytes of a reply after the first `skip`, or fewer if the connection breaks."""
    position = -skip
    with suppress(HttpError):
        for piece in reply.body:
            yield piece[max(-position, 0) : max(count - position, 0)]
            position += len(piece)
            # A range is read to its end, which leaves the connection fit for the next request. A whole file is not.
            if position > count or (position == count and reply.status == HTTPStatus.OK):
                return


@contextmanager
def _request(url: str, offset: int, count: int) -> Iterator[Reply]:
    refused = set()
    for link in (link for link in _candidate_urls(url) if link not in refused):
        with _send_with_retries("GET", link, {"Range": f"bytes={offset}-{offset + count - 1}"}) as reply:
            if reply.status in (HTTPStatus.OK, HTTPStatus.PARTIAL_CONTENT):
                _signed_urls[url] = reply.url
                yield reply
                return
        if reply.status in _TRANSIENT_STATUSES:
            break
        refused.add(link)
    raise _refusal(url, reply.status)


def _candidate_urls(url: str) -> Iterator[str]:
    """The last link that worked, then a fresh one, then the address itself, for a server that mishandles HEAD."""
    if url in _signed_urls:
        yield _signed_urls[url]
    # With no range, since huggingface.co signs a link for the range that asked for it.
    with _send_with_retries("HEAD", url, {}) as reply:
        if reply.status == HTTPStatus.TOO_MANY_REQUESTS:
            raise _refusal(url, reply.status)
        b"".join(reply.body)  # which frees the connection for the next request
    yield reply.url
    yield url


@contextmanager
def _send_with_retries(method: str, url: str, headers: Mapping[str, str]) -> Iterator[Reply]:
    """The first reply that is not a transient error, or the last one."""
    for attempt in range(RETRIES):
        wait = FIRST_WAIT_SECONDS * 2 ** min(attempt, 3)
        reply = None
        with ExitStack() as stack:
            with suppress(HttpError):
                reply = stack.enter_context(send(method, url, headers))
            if reply and reply.status not in _TRANSIENT_STATUSES:
                yield reply
                return
        if reply and (asked := _retry_after(reply)) > wait:
            wait = asked
            warn("transfer-failed", redacted(url), "the server limits the rate of requests", f"waiting {wait:.0f} s")
        time.sleep(wait)
    with send(method, url, headers) as reply:
        yield reply


def _retry_after(reply: Reply) -> float:
    spent = _RATE_LIMIT_RESET.search(reply.headers.get("ratelimit", ""))
    seconds = spent[1] if spent else reply.headers.get("retry-after", "")
    return min(float(seconds) + 1, MAX_WAIT_SECONDS) if seconds.isdecimal() else 0


def _refusal(url: str, status: int) -> Exception:
    if status == HTTPStatus.NOT_FOUND:
        return FileNotFoundError(errno.ENOENT, "not found on the server", redacted(url))
    answer = f"{status} {responses.get(status, '')}".strip()
    remedy = "check the name, or log in with `hf auth login`" if status in (401, 403) else "try again later"
    return TransferError.of("transfer-failed", redacted(url), f"the server answered {answer}", remedy)


def _content_range(url: str, reply: Reply) -> tuple[int, int]:
    """Where in the file a reply starts, and the size of the file."""
    if found := _CONTENT_RANGE.fullmatch(reply.headers.get("content-range", "")):
        return int(found[1]), int(found[2])
    if reply.status == HTTPStatus.OK and reply.headers.get("content-length", "").isdecimal():
        return 0, int(reply.headers["content-length"])
    raise UnsupportedError.of(
        "transfer-failed", redacted(url), "the server does not tell the file's size", "download it instead"
    )


@contextmanager
def _as_transfer_errors(url: str) -> Iterator[None]:
    try:
        yield
    except (HttpError, InvalidUrl, OfflineModeIsEnabled) as error:
        # requests quotes the address, with its signature.
        raise TransferError.of(
            "transfer-failed", redacted(url), redacted(cause_of(error)), "check the address and the connection"
        ) from None
