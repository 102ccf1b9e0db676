"""Files on a web server or the Hub, read by range requests."""

import errno
import re
import time
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager, suppress
from dataclasses import dataclass, field
from http import HTTPStatus
from typing import Any, Self
from urllib.parse import quote, unquote, urljoin, urlsplit

import numpy as np
from huggingface_hub import constants
from huggingface_hub.errors import HfHubHTTPError
from huggingface_hub.utils import build_hf_headers, http_stream_backoff, httpx

from ..quant.errors import FormatError, TransferError, UnsupportedError
from .sources import Bytes

RETRIES = 5
FIRST_WAIT_SECONDS = 1.0
# From a server that ignores ranges, this much is read and thrown away at most. It covers any header.
MAX_SKIPPED_BYTES = 256 << 20

_HEAD_BYTES = 192 << 10
_CONTENT_RANGE = re.compile(r"bytes (\d+)-\d+/(\d+)")

# The Hub limits the rate of requests, and answers each with a signed link. That link is used until it expires.
_redirects: dict[str, str] = {}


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
        with _reporting(url), _request(url, 0, _HEAD_BYTES) as reply:
            position, size = _extent(url, reply)
            head = b"".join(_body(reply, 0, _HEAD_BYTES)) if position == 0 else b""
            return cls(url, size, reply.headers.get("etag", ""), head)

    def __reduce__(self) -> tuple[object, ...]:
        return HttpSource, (self.url, self.size, self.version)

    @property
    def name(self) -> str:
        return _public(self.url)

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
        with _reporting(self.url):
            # The Hub's library retries until a reply begins. One that breaks off later is continued here.
            while filled < count:
                before = filled
                for piece in self._pieces(offset + filled, count - filled):
                    data[filled : filled + len(piece)] = np.frombuffer(piece, np.uint8)
                    filled += len(piece)
                stalls = 0 if filled > before else stalls + 1
                if stalls > RETRIES:
                    raise TransferError(f"{self.name}: the connection keeps dropping; try again later")
                if stalls:
                    time.sleep(FIRST_WAIT_SECONDS * stalls)
        return data

    def _pieces(self, offset: int, count: int) -> Iterator[bytes]:
        """As much of a range as one reply delivers."""
        with _request(self.url, offset, count) as reply:
            position, size = _extent(self.url, reply)
            if (size, reply.headers.get("etag", "")) != (self.size, self.version):
                raise FormatError(f"{self.name}: the file changed while it was being read; run the command again")
            if not 0 <= offset - position <= MAX_SKIPPED_BYTES:
                raise UnsupportedError(f"{self.name}: the server ignores range requests; download the file instead")
            yield from _body(reply, offset - position, count)


def _body(reply: Any, skip: int, count: int) -> Iterator[bytes]:
    """`count` bytes of a reply after the first `skip`, or fewer if the connection breaks."""
    position = -skip
    with suppress(httpx.TransportError):
        for piece in reply.iter_raw():
            yield piece[max(-position, 0) : max(count - position, 0)]
            position += len(piece)
            # A range is read to its end, which leaves the connection fit for the next request. A whole file is not.
            if position > count or (position == count and reply.status_code == HTTPStatus.OK):
                return


@contextmanager
def _request(url: str, offset: int, count: int) -> Iterator[Any]:
    if shortcut := _redirects.get(url):
        with _get(shortcut, offset, count) as reply:
            if reply.is_success:
                yield reply
                return
    with _get(url, offset, count) as reply:
        if reply.status_code == HTTPStatus.NOT_FOUND:
            raise FileNotFoundError(errno.ENOENT, "not found on the server", _public(url))
        if not reply.is_success:
            answer = f"{reply.status_code} {reply.reason_phrase}"
            advice = "; check the name, or log in with `hf auth login`" if reply.status_code in (401, 403) else ""
            raise TransferError(f"{_public(url)}: the server answered {answer}{advice}")
        _redirects[url] = str(reply.url) if reply.history else ""
        yield reply


def _get(url: str, offset: int, count: int) -> AbstractContextManager[Any]:
    # The login goes to the Hub alone. httpx drops it on a redirect to another host.
    headers = build_hf_headers() if url.startswith(constants.ENDPOINT + "/") else {}
    return http_stream_backoff(
        "GET",
        url,
        headers=headers | {"Range": f"bytes={offset}-{offset + count - 1}", "Accept-Encoding": "identity"},
        follow_redirects=True,
        timeout=constants.HF_HUB_DOWNLOAD_TIMEOUT,
        max_retries=RETRIES,
        base_wait_time=FIRST_WAIT_SECONDS,
    )


def _extent(url: str, reply: Any) -> tuple[int, int]:
    """Where in the file a reply starts, and the size of the file."""
    if found := _CONTENT_RANGE.fullmatch(reply.headers.get("content-range", "")):
        return int(found[1]), int(found[2])
    if reply.status_code == HTTPStatus.OK and reply.headers.get("content-length", "").isdecimal():
        return 0, int(reply.headers["content-length"])
    raise UnsupportedError(f"{_public(url)}: the server does not tell the file's size; download it instead")


@contextmanager
def _reporting(url: str) -> Iterator[None]:
    try:
        yield
    except (httpx.HTTPError, httpx.InvalidURL, HfHubHTTPError) as error:
        cause = str(error).strip().partition("\n")[0] or type(error).__name__
        raise TransferError(f"{_public(url)}: {cause}") from None


def _public(url: str) -> str:
    """Without the password or signature that it may carry."""
    return re.sub(r"(?<=//)[^/]*@|\?.*", "", url)
