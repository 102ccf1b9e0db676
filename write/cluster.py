"""Runs chunks as Ray tasks. A chunk may run twice without harm, so Ray's own retries cover a lost worker or node."""

import logging
import math
import os
import pickle
import socket
import sys
import time
from collections import deque
from collections.abc import Generator, Iterator
from contextlib import contextmanager
from typing import Any

from ..quant.errors import GGUFSmithError, TransferError, UnsupportedError, note
from .context import WriteContext
from .tasks import Backlog, Report, Span, Task

# A task takes a core a second or two, beside which its millisecond of overhead does not show. A model that is small for
# its cluster gets shorter ones, so that each core has several.
TASK_VALUES, _LEAST_TASKS_PER_CORE = 512 << 20, 4
_FLYING_PER_CORE = 3
_RECOUNT_SECONDS = 1
RETRIES = 8


def on_ray(backlog: Backlog, threads: int) -> Generator[Report, None, None]:
    """Yields the tasks' reports in their order. `threads` sizes a local Ray; a cluster has its own size."""
    flying: deque[Any] = deque()
    with connected(threads) as ray, reporting_failures(ray):
        remote = ray.remote(num_cpus=1, max_retries=RETRIES)(_run)
        counted = -math.inf
        try:
            while True:
                if time.monotonic() - counted > _RECOUNT_SECONDS:  # a cluster may grow
                    cores, counted = max(_cpus(ray), threads), time.monotonic()
                values = min(TASK_VALUES, backlog.size // (_LEAST_TASKS_PER_CORE * cores))
                while len(flying) < _FLYING_PER_CORE * cores and (task := backlog.take(values)):
                    flying.append(remote.remote([(each.pickled, chunks) for each, chunks in task.spans], task.failed))
                if not flying:
                    return
                report = result_of(ray, flying[0])
                flying.popleft()  # only now, so that an interruption cancels this task too
                yield report
        finally:
            # No task may still be writing when the caller lets go of the files.
            for unfinished in flying:
                ray.cancel(unfinished)
            ray.wait(list(flying), num_returns=len(flying), timeout=30)


def result_of(ray: Any, task: Any) -> Any:
    """Waits for a task, and raises the refusal that it returns.

    A cluster with no CPU is not an error, as an autoscaler or its owner may yet add a node. But Ray waits in silence.
    """
    had_cpus = True
    while True:
        try:
            result = ray.get(task, timeout=_RECOUNT_SECONDS)
        except ray.exceptions.GetTimeoutError:
            if not (has_cpus := _cpus(ray) > 0) and had_cpus:
                cause = "no node of the Ray cluster has a CPU, so the work waits for one"
                note("cluster-failed", "", cause, "add a node, or interrupt this run")
            had_cpus = has_cpus
            continue
        if isinstance(result, Exception):
            raise result
        return result


def _cpus(ray: Any) -> int:
    return int(ray.cluster_resources().get("CPU", 0))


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


def _run(spans: list[tuple[bytes, range]], failed: frozenset[int]) -> Report | Exception:
    """Returns a refusal instead of raising it, as Ray would wrap it in a traceback."""
    try:
        task = Task([Span(pickle.loads(transfer), chunks) for transfer, chunks in spans], failed)
        # Ray can cancel a task only while Python runs, and a worker has its GIL to itself.
        return task.run(WriteContext(native_chunks=4))
    except FileNotFoundError as error:
        remedy = "all nodes must share this storage"
        return GGUFSmithError.of("not-found", error.filename, "a Ray worker does not see it", remedy)
    except (GGUFSmithError, OSError) as error:
        return error
