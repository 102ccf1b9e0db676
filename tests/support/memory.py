"""The peak memory of a command, on checkpoints of zeros in sparse files, which take no disk."""

import math
import subprocess
import sys

import pytest

from ggufsmith.formats import safetensors
from ggufsmith.formats.model import Entry
from ggufsmith.quant.types import TensorType

from . import cli

on_linux = pytest.mark.skipif(sys.platform != "linux", reason="reads Linux's count of resident memory")
# The kernel carries a parent's peak into its child, so the program is started by a small process of its own.
_MEASURE = """
import resource, subprocess, sys
subprocess.run(sys.argv[1:], check=True, stdout=sys.stderr)
print(resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss * 1024)
"""


def peak_bytes(*words):
    command = [sys.executable, "-c", _MEASURE, *cli.PROGRAM, *map(str, words)]
    done = subprocess.run(command, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    return int(done.stdout)


def save_zeros(path, shapes):
    entries = [Entry(name, TensorType.BF16, tuple(shape), 2 * math.prod(shape)) for name, shape in shapes.items()]
    layout = safetensors.layout(entries)
    with path.open("wb") as file:
        file.write(layout.headers[0])
        file.truncate(layout.size)
    return path
