"""Ollama on the loopback address, with a store of its own and its cloud features off."""

import json
import socket
import subprocess
import time
from contextlib import closing, contextmanager, suppress
from http.client import HTTPConnection

from . import needs


class Ollama:
    def __init__(self, home):
        with socket.create_server(("127.0.0.1", 0)) as free:
            self._host, self._port = free.getsockname()
        self._environment = {"HOME": str(home), "OLLAMA_HOST": f"{self._host}:{self._port}", "OLLAMA_NO_CLOUD": "1"}
        self.server = subprocess.Popen([needs.ollama(), "serve"], env=self._environment, stdin=subprocess.DEVNULL)

    def create(self, folder, modelfile):
        """The model that later requests go to. `folder` holds its files."""
        (folder / "Modelfile").write_text(modelfile, encoding="utf-8")
        self.post("show")  # which waits for the server
        command = [needs.ollama(), "create", "model", "-f", "Modelfile"]
        done = subprocess.run(command, cwd=folder, env=self._environment, capture_output=True, text=True)
        assert done.returncode == 0, done.stderr[-1000:]

    def post(self, path, **fields):
        while self.server.poll() is None:
            connection = HTTPConnection(self._host, self._port, timeout=120)
            with closing(connection), suppress(ConnectionRefusedError):
                connection.request("POST", f"/api/{path}", json.dumps({"model": "model", "stream": False} | fields))
                return json.load(connection.getresponse())
            time.sleep(0.05)
        raise AssertionError(f"Ollama ended with status {self.server.returncode}")

    def chat(self, messages, options=None, **fields):
        options = {"num_thread": 1, "temperature": 0} | (options or {})
        answer = self.post("chat", messages=messages, options=options, truncate=False, **fields)
        assert "error" not in answer, answer["error"]
        return answer

    def prompt(self, messages, **fields):
        return self.chat(messages, _debug_render_only=True, **fields)["_debug_info"]["rendered_template"]


@contextmanager
def serving(home):
    ollama = Ollama(home)
    with ollama.server:
        try:
            yield ollama
        finally:
            ollama.server.terminate()  # a kill would leave its runners behind
