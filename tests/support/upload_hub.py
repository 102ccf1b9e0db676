"""A Hub on the loopback address that takes uploads by Git LFS, as huggingface_hub sends them, and drops connections."""

import base64
import hashlib
import json
import threading
from collections import Counter
from contextlib import contextmanager
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

REPOSITORY = "someone/Tiny-1M-GGUF"


class Hub(ThreadingHTTPServer):
    """`files` is the repository by name, and `commits` the names in each commit.

    `fault` gets the kind of each request, and gives None, a status, "drop" (the request is lost halfway) or "mute"
    (it is carried out, and the answer is lost).
    """

    daemon_threads = True

    def __init__(self):
        super().__init__(("127.0.0.1", 0), _Handler)
        self.url = f"http://127.0.0.1:{self.server_port}"
        self.private = None
        self.files, self.blobs, self.commits = {}, {}, []
        self.requests = Counter()
        self.fault = lambda kind: None
        self.ignored = set()

    def environment(self, home):
        switches = {f"HF_HUB_DISABLE_{name}": "1" for name in ("XET", "TELEMETRY", "PROGRESS_BARS")}
        return {
            "HF_ENDPOINT": self.url,
            "HF_HOME": str(home),
            "HF_TOKEN": "hf_mock",
            "NO_PROXY": "127.0.0.1",
            **switches,
        }

    def handle_error(self, request, client_address):
        """Clients are killed on purpose here."""


@contextmanager
def running():
    with Hub() as hub:
        threading.Thread(target=hub.serve_forever, args=(0.01,), daemon=True).start()
        try:
            yield hub
        finally:
            hub.shutdown()


class _Handler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True

    def log_message(self, *_):
        pass

    def do_GET(self):
        path = self.path.partition("?")[0]
        kinds = "create", "preupload", "batch", "blob", "commit", "tree", "validate"
        kind = next((kind for kind in kinds if f"/{kind}" in path), "info")
        self.server.requests[kind] += 1
        fault, length = self.server.fault(kind), int(self.headers.get("Content-Length", 0))
        body = self.rfile.read(length // 2 if fault == "drop" else length)
        self.close_connection = fault in ("drop", "mute") or len(body) < length
        if fault == "drop" or len(body) < length:
            return
        status, answer = (fault, {"error": "refused"}) if isinstance(fault, int) else getattr(self, f"_{kind}")(body)
        if fault != "mute":
            content = json.dumps(answer).encode()
            self.send_response(status)
            self.send_header("Content-Type", "application/json")
            self.send_header("Content-Length", str(len(content)))
            self.end_headers()
            self.wfile.write(content)

    do_POST = do_PUT = do_GET

    def _create(self, body):
        hub, asked = self.server, json.loads(body)
        is_new = hub.private is None
        if is_new:
            hub.private = asked.get("private", asked.get("visibility") == "private")
        return 200 if is_new else 409, {"url": f"{hub.url}/{REPOSITORY}"}

    def _info(self, _):
        return 200, {"id": REPOSITORY, "private": self.server.private, "sha": "0" * 40}

    def _validate(self, _):
        return 200, {}

    def _tree(self, _):
        def entry(name, content):
            git = hashlib.sha1(f"blob {len(content)}\0".encode() + content).hexdigest()
            listed = {"type": "file", "path": name, "size": len(content), "oid": git}
            lfs = {"oid": hashlib.sha256(content).hexdigest(), "size": len(content), "pointerSize": 130}
            return listed | {"oid": "0" * 40, "lfs": lfs} if name.endswith(".gguf") else listed

        return 200, [entry(*file) for file in self.server.files.items()]

    def _preupload(self, body):
        def mode(name):
            kind = "lfs" if name.endswith(".gguf") else "regular"
            return {"path": name, "uploadMode": kind, "shouldIgnore": name in self.server.ignored}

        return 200, {"files": [mode(file["path"]) for file in json.loads(body)["files"]]}

    def _batch(self, body):
        def action(blob):
            upload = {"actions": {"upload": {"href": f"{self.server.url}/blob/{blob['oid']}"}}}
            return blob if blob["oid"] in self.server.blobs else blob | upload

        return 200, {"transfer": "basic", "objects": list(map(action, json.loads(body)["objects"]))}

    def _blob(self, body):
        if (digest := hashlib.sha256(body).hexdigest()) != self.path.rpartition("/")[2]:
            return 400, {"error": "wrong checksum"}
        self.server.blobs[digest] = body
        return 200, {}

    def _commit(self, body):
        hub, added = self.server, {}
        for line in map(json.loads, body.splitlines()[1:]):
            file = line["value"]
            added[file["path"]] = (
                hub.blobs[file["oid"]] if line["key"] == "lfsFile" else base64.b64decode(file["content"])
            )
        hub.files |= added
        hub.commits.append(sorted(added))
        return 200, {"commitUrl": f"{hub.url}/{REPOSITORY}/commit/{'1' * 40}", "commitOid": "1" * 40}
