"""A client for a llama-server that we started, on the loopback address."""

import json
import re
import secrets
import socket
import subprocess
import time
from collections.abc import Iterator, Sequence
from contextlib import closing, contextmanager, suppress
from http import HTTPStatus
from http.client import HTTPConnection, HTTPException
from typing import Any

from .process import Child, running

_HOST = "127.0.0.1"
_COMPLAINT = re.compile(r"error|failed|assert|invalid|unknown", re.IGNORECASE)
_LOG_PREFIX = re.compile(r"^[\d.]+ [A-Z] ")


class ServerError(Exception):
    """llama-server crashed, hung, or could not load the model."""

    def __init__(self, message: str, log: str = "") -> None:
        super().__init__(message)
        self.log = log


class RefusedError(ServerError):
    """It answered a request with an error, and still runs."""


class Server:
    def __init__(self, child: Child, port: int, key: str, patience: float) -> None:
        self._child, self._port, self._key, self._patience = child, port, key, patience

    def ask(self, path: str, **body: object) -> Any:
        """A POST request; without a body, a GET."""
        try:
            status, answer = self._request(path, body)
        except TimeoutError:
            raise self._hung() from None
        except (OSError, HTTPException, ValueError):
            with suppress(subprocess.TimeoutExpired):
                self._child.process.wait(5)
            raise self._ended(f"while answering {path}") from None
        if status != HTTPStatus.OK:
            reason = answer.get("error", {}).get("message", status)
            raise RefusedError(f"llama-server refused {path}: {' '.join(str(reason).split()):.300}")
        return answer

    def tokenize(self, text: str, *, framed: bool = False) -> list[int]:
        """`framed` adds what the file asks for around a text, such as BOS."""
        return list(self.ask("/tokenize", content=text, add_special=framed, parse_special=True)["tokens"])

    def generate(self, prompt: object, token: int, **options: object) -> Any:
        """Makes the model answer with `token`. The probabilities in the answer are those before that bias."""
        return self.ask("/completion", prompt=prompt, logit_bias=[[token, 1e6]], temperature=0, **options)

    def wait_until_loaded(self) -> None:
        deadline = time.monotonic() + self._patience
        while self._child.process.poll() is None:
            with suppress(OSError, HTTPException, ValueError):
                if self._request("/health", {})[0] == HTTPStatus.OK:
                    return
            if time.monotonic() > deadline:
                raise self._hung()
            time.sleep(0.02)
        raise self._ended("while loading the model")

    def _request(self, path: str, body: dict[str, object]) -> tuple[int, Any]:
        # Unlike urllib, http.client takes no proxy from the environment.
        with closing(HTTPConnection(_HOST, self._port, self._patience)) as connection:
            headers = {"Authorization": f"Bearer {self._key}", "Content-Type": "application/json"}
            connection.request("POST" if body else "GET", path, json.dumps(body) if body else None, headers)
            response = connection.getresponse()
            return response.status, json.loads(response.read().decode(errors="replace"))

    def _hung(self) -> ServerError:
        return ServerError(f"llama-server gave no answer for {self._patience:.0f} seconds, and was stopped")

    def _ended(self, when: str) -> ServerError:
        match self._child.process.poll():
            case None:
                event = "broke the connection"
            case int(status) if status < 0:
                event = f"crashed with signal {-status}"
            case status:
                event = f"exited with status {status}"
        log = self._child.output()
        lines = [_LOG_PREFIX.sub("", line).strip() for line in log.splitlines() if line.strip()]
        # The first complaint is the cause, and those after it are its callers'.
        complaints = [line for line in lines if _COMPLAINT.search(line)]
        telling = [line for line in complaints if "error" in line.lower()][:1] or complaints[-1:] or lines[-1:]
        return ServerError(f"llama-server {event} {when}" + "".join(f": {line:.300}" for line in telling), log)


@contextmanager
def serving(command: Sequence[object], patience: float) -> Iterator[Server]:
    """`patience` is how many seconds loading, or one request, may take."""
    with socket.create_server((_HOST, 0)) as unused:
        port = unused.getsockname()[1]
    key = secrets.token_hex(16)
    # Other users can read a command line, but not an environment.
    with running([*command, "--host", _HOST, "--port", port], {"LLAMA_API_KEY": key}) as child:
        server = Server(child, port, key, patience)
        server.wait_until_loaded()
        yield server
