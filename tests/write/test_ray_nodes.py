"""A Ray cluster on the loopback address: a head with no CPUs, and worker nodes that each have their own raylet."""

import json
import os
import socket
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, contextmanager, suppress
from queue import SimpleQueue

import pytest

import ggufsmith
from ggufsmith.quant.errors import collecting_warnings
from ggufsmith.write import cluster
from support import local_ray

pytestmark = pytest.mark.skipif(os.name != "posix", reason="Ray has no clusters on Windows")

PATIENCE = 120
# By default, Ray takes up to 20 seconds to give a node up. One that is only slow still has 10 for each answer.
HEALTH_CHECKS = {"RAY_health_check_initial_delay_ms": "0", "RAY_health_check_period_ms": "500"}


@pytest.fixture(scope="module")
def guard(tmp_path_factory):
    return tmp_path_factory.mktemp("guard")


@pytest.fixture(scope="module")
def ray(guard):
    with local_ray.guarded(guard, cpus=0, **HEALTH_CHECKS) as module:
        yield module


@pytest.fixture
def add_node(ray, guard):
    """Only a head starts the dashboard process."""
    nodes, address = [], ray.get_runtime_context().gcs_address

    def add(cpus):
        settings = ray._private.parameter.RayParams(
            gcs_address=address,
            node_ip_address="127.0.0.1",
            num_cpus=cpus,
            resources={"TPU": 0},  # as in `_start_locally`
            object_store_memory=100 << 20,
            include_log_monitor=False,
            node_manager_port=0,
            min_worker_port=0,
            max_worker_port=0,
            dashboard_agent_listen_port=None,
        )
        nodes.append(node := ray._private.node.Node(settings, head=False, shutdown_at_exit=False, spawn_reaper=False))
        ray._private.services.wait_for_node(address, node.plasma_store_socket_name, PATIENCE)
        return node

    yield add
    for node in nodes:
        kill(node)
    assert {node["NodeManagerAddress"] for node in ray.nodes()} == {"127.0.0.1"}
    local_ray.assert_stayed_local(guard)


def kill(node):
    """Sends SIGKILL to a node's raylet and to all that it started, and gives their process ids."""
    import psutil  # which comes with Ray

    if not node.any_processes_alive():
        return set()
    raylet = psutil.Process(node.all_processes["raylet"][0].process.pid)
    raylet.suspend()  # so that it neither reports nor replaces a worker
    processes = [*raylet.children(recursive=True), raylet]
    for process in processes:
        with suppress(psutil.NoSuchProcess):
            process.kill()
    node.kill_all_processes(check_alive=False, allow_graceful=False, wait=True)
    return {process.pid for process in processes}


class Gate:
    """Each node finishes one task. Later ones stop when half written, until `holding` ends."""

    def __init__(self, ray, folder, monkeypatch):
        self._server, self._log = socket.create_server(("127.0.0.1", 0)), folder / "finished"
        self._server.settimeout(PATIENCE)
        run, address, log = cluster._run, self._server.getsockname(), self._log

        def run_through_gate(spans, failed):
            context = ray.get_runtime_context()
            task = {"id": context.get_task_id(), "node": context.get_node_id(), "pid": os.getpid()}
            try:
                (folder / task["node"]).mkdir()
            except FileExistsError:
                run(spans[: len(spans) // 2], failed)
                with suppress(ConnectionError), socket.create_connection(address) as gate:
                    gate.sendall(f"{json.dumps(task)}\n".encode())
                    gate.recv(1)
            report = run(spans, failed)
            with log.open("a") as lines:
                lines.write(f"{json.dumps(task)}\n")
            return report

        monkeypatch.setattr(cluster, "_run", run_through_gate)

    @contextmanager
    def holding(self, count):
        """Gives the tasks, once so many have stopped."""
        with ExitStack() as held, self._server:
            connections = [held.enter_context(self._server.accept()[0]) for _ in range(count)]
            yield [json.loads(held.enter_context(each.makefile()).readline()) for each in connections]

    def finished(self):
        """By task, the node that finished it."""
        return {task["id"]: task["node"] for task in map(json.loads, self._log.read_text().splitlines())}


def start_converting(checkpoint, out, on_warning=lambda _: None):
    def convert():
        with collecting_warnings(on_warning):
            return ggufsmith.convert_model(checkpoint, out, search="reference", executor="ray", threads=1)

    pool = ThreadPoolExecutor(1)
    converting = pool.submit(convert)
    pool.shutdown(wait=False)
    return converting


def test_a_killed_node_loses_nothing(ray, add_node, large, out, tmp_path, monkeypatch):
    victim, survivor = add_node(cpus=2), add_node(cpus=2)
    gate = Gate(ray, tmp_path, monkeypatch)
    converting = start_converting(large[0], out)
    with gate.holding(4) as held:
        killed = kill(victim)
    result = converting.result(PATIENCE)

    lost, finished = [task for task in held if task["node"] == victim.node_id], gate.finished()
    assert [(task["pid"] in killed, finished[task["id"]]) for task in lost] == [(True, survivor.node_id)] * 2
    assert set(finished.values()) == {victim.node_id, survivor.node_id}
    assert result.path.read_bytes() == large[1]
    assert "cluster-failed" not in {notice.code for notice in result.warnings}


def test_with_no_node_left_the_run_says_so_and_waits_for_one(ray, add_node, large, out, tmp_path, monkeypatch):
    only, gate, notices = add_node(cpus=1), Gate(ray, tmp_path, monkeypatch), SimpleQueue()
    converting = start_converting(large[0], out, notices.put)
    with gate.holding(1) as (lost,):
        kill(only)
    while (notice := notices.get(timeout=PATIENCE)).code != "cluster-failed":
        pass
    assert "no node of the Ray cluster has a CPU" in notice.cause
    assert not converting.done()

    replacement = add_node(cpus=1)
    assert converting.result(PATIENCE).path.read_bytes() == large[1]
    assert gate.finished()[lost["id"]] == replacement.node_id
