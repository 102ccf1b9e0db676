"""llama.cpp's programs and its library, as judges."""

import atexit
import os
import pickle
import subprocess
import sys
import tempfile
from pathlib import Path
from typing import NamedTuple

import numpy as np

from . import needs

_WARNING, _ERROR, _CONTINUED = 3, 4, 5  # ggml_log_level
_runners = {}


class Evaluation(NamedTuple):
    tokens: list[int]
    values: np.ndarray
    """A row for each token; or one row, where the file pools its embeddings."""
    load_warnings: list[str]
    """What llama.cpp logged as a warning or an error while it loaded the file."""
    run_warnings: list[str]
    """The same, while it made a context and ran."""


class Refused(Exception):
    """llama.cpp did not run a model."""


def evaluate(model, prompt, *, embeddings=False, mtp_states=None, older=False):
    """The logits, or embeddings, at every position of a text or a list of token ids.

    Given `mtp_states`, the hidden state from before each token, the file's MTP layer is run instead.
    """
    request = {"path": str(model), "prompt": prompt, "embeddings": embeddings, "mtp_states": mtp_states}
    runner = _runners.pop(older, None) or _start_runner(older)
    pickle.dump(request, runner.stdin)
    runner.stdin.flush()
    said, loaded_at, is_grave = [], 0, False
    while runner.stdout.peek():
        match pickle.load(runner.stdout):
            case "log", (level, text):
                is_grave = is_grave if level == _CONTINUED else level in (_WARNING, _ERROR)
                said += [text.strip()] * is_grave
            case "loaded", _:
                loaded_at = len(said)
            case "answer", (tokens, values):
                _runners[older] = runner
                return Evaluation(tokens, values, said[:loaded_at], said[loaded_at:])
            case "failure", cause:
                _runners[older] = runner
                raise Refused("\n".join([cause, *said]))
    runner.communicate()
    raise Refused("\n".join([f"llama.cpp died with status {runner.returncode}", *said]))


def _start_runner(older):
    library = needs.llama_cpp("lib/libllama.so", older=older)
    header = needs.llama_cpp("include/llama.h" if older else "src/include/llama.h", older=older)
    # -P keeps this folder off the path, where its modules would hide packages.
    command = sys.executable, "-P", Path(__file__).with_name("libllama_runner.py"), library, header
    environment = os.environ | {"GGML_NO_BACKTRACE": "1", "OMP_NUM_THREADS": "1"}
    return subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, env=environment)


@atexit.register
def _stop_runners():
    for runner in _runners.values():
        runner.communicate()


def run(program, *arguments, older=False):
    """Runs a program of llama.cpp, which must succeed, and returns all that it printed."""
    command = [needs.llama_cpp(f"bin/{program}", older=older), *map(str, arguments)]
    done = subprocess.run(command, capture_output=True, text=True, errors="replace", stdin=subprocess.DEVNULL)
    assert done.returncode == 0, done.stderr[-3000:]
    return done.stdout + done.stderr


def logits(model, prompt, *arguments, older=False):
    """The prompt's token ids, and the logits after the last of them, from a program that takes llama.cpp's flags."""
    exact = "--cache-type-k", "f32", "--cache-type-v", "f32", "--flash-attn", "off", "--ctx-size", 256, "--threads", 1
    with tempfile.TemporaryDirectory() as folder:
        saving = "--save-logits", "--logits-output-dir", folder, "--no-warmup"
        run("llama-debug", "-m", model, "-p", prompt, *saving, *exact, *arguments, older=older)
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
