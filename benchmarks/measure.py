"""What the benchmarks of whole commands share: timing a process, finding the programs, printing a table."""

import os
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import NamedTuple

from huggingface_hub import snapshot_download

SMOLLM = "HuggingFaceTB/SmolLM2-135M-Instruct"
GRANITE = "ibm-granite/granite-3.1-1b-a400m-instruct"
GGUFSMITH = Path(sys.executable).with_name("ggufsmith")


class Cost(NamedTuple):
    seconds: float
    megabytes: float
    """Peak resident memory."""
    output: str


def run(*command: object, **environment: str) -> Cost:
    """Runs a command, which must succeed, once earlier writes have reached the disk."""
    os.sync()
    with tempfile.NamedTemporaryFile("r") as report:
        # GNU time stands between, as a process forked from this one would start with this one's peak.
        words = ["time", "--format", "%M", "--output", report.name, *map(str, command)]
        began = time.perf_counter()
        done = subprocess.run(words, capture_output=True, text=True, errors="replace", env=os.environ | environment)
        seconds = time.perf_counter() - began
        if done.returncode:
            sys.exit(f"{command[0]} failed:\n{done.stderr[-2000:]}")
        return Cost(seconds, int(report.read()) * 1024 / 1e6, done.stdout)


def warm(path: Path) -> None:
    """Reads a file or a folder's weights, so that no step pays for what the system has dropped from its cache."""
    for each in path.glob("*.safetensors") if path.is_dir() else [path]:
        with each.open("rb") as file:
            while file.read(1 << 24):
                pass


def llama_cpp(program: str) -> Path:
    prefix = os.environ.get("GGUFSMITH_LLAMA_CPP") or sys.exit("set GGUFSMITH_LLAMA_CPP to llama.cpp's prefix")
    return Path(prefix, "bin", program)


def checkpoint(name: str) -> Path:
    wanted = ["*.json", "*.safetensors", "*.txt", "README.md"]
    return Path(snapshot_download(name, allow_patterns=wanted, ignore_patterns=["onnx/*"]))


def print_table(header: Sequence[str], rows: Iterable[Sequence[object]]) -> None:
    for row in (header, ["---"] * len(header), *rows):
        print("|", " | ".join(map(str, row)), "|")
    print(flush=True)
