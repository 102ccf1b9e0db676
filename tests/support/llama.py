"""llama.cpp's programs, as judges."""

import subprocess
import tempfile
from pathlib import Path

import numpy as np

from . import needs


def run(program, *arguments, older=False):
    """Runs a program of llama.cpp, which must succeed, and returns all that it printed."""
    command = [needs.llama_cpp(f"bin/{program}", older=older), *map(str, arguments)]
    done = subprocess.run(command, capture_output=True, text=True, errors="replace", stdin=subprocess.DEVNULL)
    assert done.returncode == 0, done.stderr[-3000:]
    return done.stdout + done.stderr


def logits(model, prompt, *arguments, older=False):
    """The prompt's token ids, and the logits after the last of them. The cache is F32, so as to add no error."""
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
