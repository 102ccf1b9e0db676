"""A private Ray whose processes are held to the loopback address."""

import os
from contextlib import contextmanager
from importlib.util import find_spec

import pytest

from ggufsmith.write import cluster

from . import needs

# Each Python process that Ray starts imports this. It records the process, and refuses any address but the loopback.
GUARD = """
import os, socket, sys

def record(line):
    with open(os.path.join(os.path.dirname(__file__), "log"), "a") as log:
        print(line, file=log)

def guard(event, args):
    if event in ("socket.connect", "socket.sendto") and args[0].family in (socket.AF_INET, socket.AF_INET6):
        host = args[1][0]
    elif event in ("socket.getaddrinfo", "socket.gethostbyname"):
        host = args[0]
    else:
        return
    if host not in ("127.0.0.1", "::1", "localhost", None):
        record(f"refused {host}")
        raise ConnectionRefusedError(host)

record(f"started {sys.orig_argv[1:3]}")
sys.addaudithook(guard)
"""


@contextmanager
def guarded(folder, cpus, **environment):
    """Gives the module, connected. `folder` gets the guard and its log."""
    if not find_spec("ray"):
        needs.lacking("the package ray")
    (folder / "sitecustomize.py").write_text(GUARD)
    with pytest.MonkeyPatch.context() as patch:
        patch.delenv("RAY_ADDRESS", raising=False)
        patch.setenv("PYTHONPATH", str(folder), prepend=os.pathsep if "PYTHONPATH" in os.environ else None)
        for name, value in environment.items():
            patch.setenv(name, value)
        with cluster.connected(cpus) as module:
            yield module


def assert_stayed_local(folder):
    # Ray's dashboard process is the one that would query the clouds' metadata services.
    log = (folder / "log").read_text()
    assert "worker.py" in log and "dashboard.py" not in log and "refused" not in log, log
