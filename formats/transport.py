"""One HTTP request, on huggingface_hub's session, and so with its proxies, certificates and offline mode.

That session is of requests in huggingface_hub 0, of httpx in 1, and of httpx2 in 2. No other module knows this.
"""

from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from importlib import import_module
from typing import Any, NamedTuple

from huggingface_hub import constants
from huggingface_hub.errors import HfHubHTTPError
from huggingface_hub.utils import build_hf_headers, get_session

# The Hub's errors derive from the root of all errors of whichever HTTP library it uses.
HttpError: type[Exception] = [base for base in HfHubHTTPError.__mro__ if base.__module__ != "builtins"][-1]
InvalidUrl: type[Exception] = import_module(HttpError.__module__).InvalidURL

_PIECE_BYTES = 64 << 10


class Reply(NamedTuple):
    url: str
    """Where the redirects ended."""
    status: int
    headers: Mapping[str, str]
    body: Iterator[bytes]


@contextmanager
def send(method: str, url: str, headers: Mapping[str, str]) -> Iterator[Reply]:
    # The login goes to the Hub alone. The session drops it on a redirect to another host.
    login = build_hf_headers() if url.startswith(constants.ENDPOINT + "/") else {}
    options = {
        "headers": {**login, **headers, "Accept-Encoding": "identity"},
        "timeout": constants.HF_HUB_DOWNLOAD_TIMEOUT,
    }
    session: Any = get_session()
    if callable(session.stream):
        with session.stream(method, url, follow_redirects=True, **options) as reply:
            yield Reply(str(reply.url), reply.status_code, reply.headers, reply.iter_raw())
    else:
        with session.request(method, url, stream=True, **options) as reply:
            yield Reply(reply.url, reply.status_code, reply.headers, reply.iter_content(_PIECE_BYTES))


def cause_of(error: Exception) -> str:
    return str(error).strip().partition("\n")[0] or type(error).__name__
