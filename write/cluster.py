"""Runs chunks as Ray tasks. A chunk may run twice without harm, so Ray's own retries cover a lost worker."""

import logging
import os
import socket
import sys
from collections import deque
from collections.abc import Generator, Iterable, Iterator
from contextlib import contextmanager
from itertools import islice
from typing import Any

from ..quant.errors import GGUFSmithError, TransferError, UnsupportedError
from .chunks import Chunk, Outcome

# Enough work that a task's millisecond of overhead does not show.
_CHUNKS_PER_TASK = 16
_TASKS_PER_CORE = 3
RETRIES = 8


def on_ray(chunks: Iterable[Chunk], threads: int) -> Generator[Outcome, None, None]:
    """Yields the chunks' outcomes in their order. `threads` sizes a local Ray; a cluster has its own size."""
    waiting = iter(chunks)
    flying: deque[Any] = deque()
    with connected(threads) as ray, reporting_failures(ray):
        task = ray.remote(num_cpus=1, max_retries=RETRIES)(_run)
        try:
            while True:
                # Asked anew each time, since a cluster may grow.
                room = _TASKS_PER_CORE * max(int(ray.cluster_resources().get("CPU", 0)), threads)
                while len(flying) < room and (batch := list(islice(waiting, _CHUNKS_PER_TASK))):
                    flying.append(task.remote(batch))
                if not flying:
                    return
                if isinstance(outcomes := ray.get(flying.popleft()), Exception):
                    raise outcomes
                yield from outcomes
        finally:
            # No task may still be writing when the caller lets go of the files.
            for unfinished in flying:
                ray.cancel(unfinished)
            ray.wait(list(flying), num_returns=len(flying), timeout=30)


@contextmanager
def reporting_failures(ray: Any) -> Iterator[None]:
    try:
        yield
    except ray.exceptions.RayError as error:
        cause = str(error).strip().rpartition("\n")[2]
        raise TransferError.of("cluster-failed", "", f"Ray could not finish a task: {cause}") from None


@contextmanager
def connected(threads: int) -> Iterator[Any]:
    """The caller's Ray if it has one, else the cluster at RAY_ADDRESS, else a private one on this machine."""
    address = os.environ.get("RAY_ADDRESS") or "local"
    if address == "local":
        # Ray reads these on import. They keep it on the loopback address, and from reporting on its use.
        os.environ.setdefault("RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER", "0")
        os.environ.setdefault("RAY_USAGE_STATS_ENABLED", "0")
    try:
        import ray
    except ModuleNotFoundError:
        remedy = 'run `pip install ".[ray]"` in the source folder'
        raise UnsupportedError.of("missing-dependency", "--executor", "Ray is not installed", remedy) from None

    if ray.is_initialized():
        yield ray
        return
    try:
        if address == "local":
            _start_locally(ray, threads)
        else:
            ray.init(address, logging_level=logging.ERROR, log_to_driver=False)
    except Exception as error:  # Ray raises the base class itself when a node does not come up
        ray.shutdown()
        raise TransferError.of("cluster-failed", "", f"cannot start or join Ray ({address}): {error}") from None
    try:
        yield ray
    finally:
        ray.shutdown()


def _start_locally(ray: Any, threads: int) -> None:
    """Starts a Ray that makes no request beyond this machine.

    Ray's dashboard process queries the clouds' metadata services, even with the dashboard and usage reports turned
    off, and no option skips that. But Ray goes on without that process if its port is taken, so we take the port.
    """
    with socket.socket() as taken:
        if sys.platform == "win32":
            taken.setsockopt(socket.SOL_SOCKET, socket.SO_EXCLUSIVEADDRUSE, 1)
        taken.bind(("127.0.0.1", 0))
        taken.listen()
        host, port = taken.getsockname()
        ray.init(
            "local",
            num_cpus=threads,
            resources={"TPU": 0},  # Ray asks the metadata service about any that it finds
            object_store_memory=100 << 20,
            include_dashboard=False,
            dashboard_host=host,
            dashboard_port=port,
            logging_level=logging.CRITICAL,  # the taken port is logged as an error
            log_to_driver=False,
        )


def _run(batch: list[Chunk]) -> list[Outcome] | Exception:
    """Returns a refusal instead of raising it, as Ray would wrap it in a traceback."""
    try:
        return [chunk.run() for chunk in batch]
    except FileNotFoundError as error:
        remedy = "all nodes must share this storage"
        return GGUFSmithError.of("not-found", error.filename, "a Ray worker does not see it", remedy)
    except (GGUFSmithError, OSError) as error:
        return error
