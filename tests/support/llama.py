"""llama.cpp's programs and its library, as judges."""

import atexit
import json
import os
import pickle
import socket
import subprocess
import sys
import tempfile
import time
from contextlib import closing, contextmanager, suppress
from http import HTTPStatus
from http.client import HTTPConnection
from pathlib import Path
from typing import NamedTuple

import numpy as np

from . import needs

_WARNING, _ERROR, _CONTINUED = 3, 4, 5  # ggml_log_level
_EXACTLY = "--cache-type-k", "f32", "--cache-type-v", "f32", "--flash-attn", "off", "--ctx-size", 256, "--threads", 1
_runners = {}


class Evaluation(NamedTuple):
    tokens: list[int]
    values: np.ndarray
    """A row for each token; or one row, where the file pools its embeddings."""
    load_warnings: list[str]
    """What llama.cpp logged as a warning or an error while it loaded the file."""
    run_warnings: list[str]
    """The same, while it made a context and ran."""
    product_errors: list[float]
    """With `exact_products`, how far each quantized product was from the exact one."""


class Refused(Exception):
    """llama.cpp did not run a model."""


def evaluate(model, prompt, *, embeddings=False, exact_products=False, mtp_states=None, older=False):
    """The logits, or embeddings, at every position of a text or a list of token ids.

    `exact_products` undoes the rounding of activations for quantized matrices; see that module.
    Given `mtp_states`, the hidden state from before each token, the file's MTP layer is run instead.
    """
    return _ask(older, "text", Path(model).absolute(), prompt, embeddings, exact_products, mtp_states)


def embed_image(model, projector, image, *, older=False):
    """What a projector makes of an RGB array, or of a vector of samples at 16 kHz: a row for each token."""
    library = needs.llama_cpp("lib/libmtmd.so", older=older)
    header = needs.llama_cpp("include/mtmd.h" if older else "src/tools/mtmd/mtmd.h", older=older)
    return _ask(older, "image", *(str(Path(path).absolute()) for path in (library, header, model, projector)), image)


def logits_of_image(model, embeddings, columns):
    """At each token of an image that starts a prompt, for a model with M-RoPE. The image is `columns` tokens wide."""
    return _ask(False, "placed", Path(model).absolute(), embeddings, columns).values


def _ask(older, *request):
    runner = _runners.pop(older, None) or _start_runner(older)
    pickle.dump(request, runner.stdin)
    runner.stdin.flush()
    said, product_errors, loaded_at, is_grave = [], [], 0, False
    while runner.stdout.peek():
        match pickle.load(runner.stdout):
            case "log", (level, text):
                is_grave = is_grave if level == _CONTINUED else level in (_WARNING, _ERROR)
                said += [text.strip()] * is_grave
            case "loaded", _:
                loaded_at = len(said)
            case "product errors", errors:
                product_errors = errors
            case "answer", (tokens, values):
                _runners[older] = runner
                return Evaluation(tokens, values, said[:loaded_at], said[loaded_at:], product_errors)
            case "failure", cause:
                _runners[older] = runner
                raise Refused("\n".join([cause, *said]))
    runner.communicate()
    raise Refused("\n".join([f"llama.cpp died with status {runner.returncode}", *said]))


def _start_runner(older):
    library = needs.llama_cpp("lib/libllama.so", older=older)
    header = needs.llama_cpp("include/llama.h" if older else "src/include/llama.h", older=older)
    command = sys.executable, "-m", "support.libllama_runner", library.absolute(), header.absolute()
    environment = os.environ | {"GGML_NO_BACKTRACE": "1", "OMP_NUM_THREADS": "1"}
    # Pixtral's graph clears a new tensor by multiplying it by 0, which keeps any NaN. This makes malloc give zeros.
    environment |= {"MALLOC_PERTURB_": "255"}
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
    return subprocess.Popen(command, cwd=needs.ROOT / "tests", env=environment, **pipes)


@atexit.register
def _stop_runners():
    for runner in _runners.values():
        runner.communicate()


def run(program, *arguments, older=False, until=""):
    """Runs a program of llama.cpp, which must succeed, and returns all that it printed.

    A program may exit before its log is written out, so it is run again while the log lacks `until`.
    """
    command = [needs.llama_cpp(f"bin/{program}", older=older), *map(str, arguments)]
    for _ in range(8):
        done = subprocess.run(command, capture_output=True, text=True, errors="replace", stdin=subprocess.DEVNULL)
        assert done.returncode == 0, done.stderr[-3000:]
        if until in (said := done.stdout + done.stderr):
            break
    return said


@contextmanager
def server(model, *arguments, older=False):
    """llama-server on the loopback address, as a function that posts JSON fields to a path."""
    with socket.create_server(("127.0.0.1", 0)) as free:
        host, port = free.getsockname()
    options = "-m", model, "--host", host, "--port", port, "--parallel", 1, "--no-warmup", *_EXACTLY, *arguments
    command = [needs.llama_cpp("bin/llama-server", older=older), *map(str, options)]

    def post(path, **fields):
        while process.poll() is None:
            with closing(HTTPConnection(host, port, timeout=120)) as connection, suppress(ConnectionRefusedError):
                connection.request("POST", path, json.dumps(fields))
                if (response := connection.getresponse()).status != HTTPStatus.SERVICE_UNAVAILABLE:  # still loading
                    return json.load(response)
            time.sleep(0.05)
        raise Refused(f"llama-server ended with status {process.returncode}")

    with subprocess.Popen(command, stdin=subprocess.DEVNULL) as process:
        try:
            yield post
        finally:
            process.kill()


def logits(model, prompt, *arguments, older=False):
    """The prompt's token ids, and the logits after the last of them, from a program that takes llama.cpp's flags."""
    with tempfile.TemporaryDirectory() as folder:
        saving = "--save-logits", "--logits-output-dir", folder, "--no-warmup"
        run("llama-debug", "-m", model, "-p", prompt, *saving, *_EXACTLY, *arguments, older=older)
        (tokens,) = Path(folder).glob("*-tokens.bin")
        (values,) = set(Path(folder).glob("*.bin")) - {tokens}
        return np.fromfile(tokens, np.int32).tolist(), np.fromfile(values, np.float32)


def embeddings(model, prompt, *arguments, older=False):
    """The prompt's token ids, and its embedding as the file pools it; unpooled, those of all tokens, end to end."""
    return logits(model, prompt, "--embedding", "--embd-normalize", -1, *arguments, older=older)


def relative_error(values, expected):
    return float(np.linalg.norm(values - expected) / np.linalg.norm(expected))


def row_errors(values, expected):
    """The relative error of each position, or of each row of a tensor."""
    assert values.shape == expected.shape
    return np.linalg.norm(values - expected, axis=-1) / np.linalg.norm(expected, axis=-1)
