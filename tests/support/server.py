"""A web server on the loopback address that speaks enough of the Hub's protocol, and fails on request."""

import json
import re
import threading
import time
from collections import deque
from contextlib import contextmanager, suppress
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import quote, unquote, urlsplit

COMMIT = "c0ffee" * 6 + "0123"
REPOSITORY = "owner/Tiny-1M"


class Server(ThreadingHTTPServer):
    """Serves a folder at `url/NAME`, and as `REPOSITORY` of a Hub that redirects to signed links.

    As on huggingface.co, a link holds only for the range that asked for it, if one did. `revisions` are the names of
    its commit. Each range request for a file takes one entry of `faults`: a status, "drop" (half of the body),
    "hang up" (none of it), "stall", or None. `lasting_fault` applies once they are used up.
    """

    daemon_threads = True

    def __init__(self, folder):
        super().__init__(("127.0.0.1", 0), _Handler)
        self.folder = folder
        self.url = f"http://127.0.0.1:{self.server_port}"
        self.faults = deque()
        self.lasting_fault = None
        self.ignore_ranges = False
        self.fault_headers = {}
        self.refuse_head = False
        self.revisions = ["main"]
        self.link_host = ""
        self.signature = 0
        self.latency = 0
        self.bytes_sent = 0
        self.requests = []

    def hub_environment(self, home):
        return {"HF_ENDPOINT": self.url, "HF_HOME": str(home), "HF_HUB_DISABLE_TELEMETRY": "1", "NO_PROXY": "127.0.0.1"}

    def handle_error(self, request, client_address):
        """Clients hang up on purpose here."""


@contextmanager
def serving(folder):
    with Server(folder) as server:
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        try:
            yield server
        finally:
            server.shutdown()


class _Handler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True

    def log_message(self, *_):
        pass

    def do_HEAD(self):
        self.do_GET()

    def do_GET(self):
        server, address = self.server, urlsplit(self.path)
        path = unquote(address.path)
        server.requests.append((self.command, path, dict(self.headers)))
        time.sleep(server.latency)
        revision = "|".join((*server.revisions, COMMIT))
        wanted = self.headers.get("Range", "")
        if server.refuse_head and self.command == "HEAD":
            self._reply(405)
        elif path.startswith("/api/"):
            self._describe(path, revision)
        elif found := re.fullmatch(f"/{REPOSITORY}/resolve/(?:{revision})/(.+)", path):
            self._resolve(found[1], wanted)
        elif address.query not in ("", str(server.signature), f"{server.signature}{wanted}"):
            self._reply(403)
        else:
            self._file(path[1:])

    def _resolve(self, name, wanted):
        """Small files are given at once, and weights by a link."""
        server, file = self.server, self.server.folder / name
        if not (file.is_file() and (wanted or name.endswith((".safetensors", ".bin", ".gguf")))):
            return self._file(name)
        link = f"{server.link_host}/{quote(name)}?{server.signature}{wanted}"
        linked = {"X-Linked-Etag": f'"{_version(file)}"', "X-Linked-Size": file.stat().st_size}
        return self._reply(302, {"Location": link, "X-Repo-Commit": COMMIT, **linked})

    def _describe(self, path, revision):
        folder = self.server.folder
        files = {file.relative_to(folder).as_posix(): file for file in sorted(folder.rglob("*")) if file.is_file()}
        if not path.startswith(f"/api/models/{REPOSITORY}"):
            return self._reply(404, {"X-Error-Code": "RepoNotFound"})
        if not re.fullmatch(f"/api/models/{REPOSITORY}(/(tree|revision)/({revision})/?)?", path):
            return self._reply(404, {"X-Error-Code": "RevisionNotFound"})
        if "/tree/" in path:
            answer = [
                {"type": "file", "path": n, "size": f.stat().st_size, "oid": _version(f)} for n, f in files.items()
            ]
        else:
            answer = {"id": REPOSITORY, "sha": COMMIT, "siblings": [{"rfilename": name} for name in files]}
        return self._reply(200, {"Content-Type": "application/json"}, json.dumps(answer).encode())

    def _file(self, name):
        server, file = self.server, self.server.folder / name
        if not file.is_file():
            return self._reply(404, {"X-Error-Code": "EntryNotFound", "X-Repo-Commit": COMMIT})
        wanted = re.fullmatch(r"bytes=(\d+)-(\d+)", self.headers.get("Range", ""))
        fault = server.lasting_fault if wanted else None
        with suppress(IndexError):
            fault = server.faults.popleft() if wanted else None
        if isinstance(fault, int):
            return self._reply(fault, server.fault_headers)
        size = file.stat().st_size
        status, start, stop = 200, 0, size
        headers = {"ETag": f'"{_version(file)}"', "X-Repo-Commit": COMMIT}
        if wanted and not server.ignore_ranges:
            status, start, stop = 206, int(wanted[1]), min(int(wanted[2]) + 1, size)
            headers["Content-Range"] = f"bytes {start}-{stop - 1}/{size}"
        if self.command == "HEAD":  # the file may be a hole larger than memory
            return self._reply(status, headers | {"Content-Length": stop - start})
        with file.open("rb") as opened:
            opened.seek(start)
            return self._reply(status, headers, opened.read(stop - start), fault)

    def _reply(self, status, headers=(), body=b"", fault=None):
        self.send_response(status)
        for name, value in {"Content-Length": len(body), **dict(headers)}.items():
            self.send_header(name, str(value))
        self.end_headers()
        if fault:
            body = body[: len(body) // 2] if fault == "drop" else b""
            self.close_connection = True
            time.sleep(2 * (fault == "stall"))
        if self.command == "GET":
            self.server.bytes_sent += len(body)
            self.wfile.write(body)


def _version(file):
    status = file.stat()
    return f"{status.st_ino:016x}{status.st_mtime_ns:024x}"
