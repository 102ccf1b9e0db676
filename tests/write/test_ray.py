"""Ray on the loopback address."""

import os
import signal
import sys

import numpy as np
import pytest

import ggufsmith
from ggufsmith.write import cluster
from support import cli, local_ray, needs
from support.checkpoints import llama_weights, save_llama


@pytest.fixture(scope="module")
def guard(tmp_path_factory):
    return tmp_path_factory.mktemp("guard")


@pytest.fixture(scope="module")
def ray(guard):
    with local_ray.guarded(guard, cpus=2) as module:
        yield module


@pytest.mark.parametrize("join", [False, True])
def test_the_same_bytes_on_a_private_ray_and_on_a_cluster(ray, guard, large, out, join):
    environment = {"RAY_ADDRESS": ray.get_runtime_context().gcs_address} if join else {}
    words = "convert", large[0], "-o", out / "m.gguf", "--search", "reference", "--executor", "ray", "--threads", 1
    jobs = len(ray._private.state.jobs())
    assert cli.finish(cli.start(*words, environment=environment)) == ""
    assert (out / "m.gguf").read_bytes() == large[1]
    assert len(ray._private.state.jobs()) == jobs + join
    local_ray.assert_stayed_local(guard)


@pytest.mark.skipif(os.name != "posix", reason="needs POSIX signals")
def test_a_killed_worker_loses_nothing(ray, large, out, tmp_path, monkeypatch):
    run, mark = cluster._run, tmp_path / "killed"

    def die_midway_once(spans, failed):
        if not mark.exists():
            run(spans[: len(spans) // 2], failed)
            mark.touch()
            os.kill(os.getpid(), signal.SIGKILL)
        return run(spans, failed)

    monkeypatch.setattr(cluster, "_run", die_midway_once)
    result = ggufsmith.convert_model(large[0], out, search="reference", executor="ray")
    assert mark.exists()
    assert result.path.read_bytes() == large[1]


def test_a_refusal_on_a_worker_is_one_line(ray, tmp_path, out):
    weights = llama_weights()
    weights["lm_head.weight"][7, 0] = np.nan
    line = cli.refusal("convert", save_llama(tmp_path / "nan", weights), "-o", out, "--executor", "ray")
    assert "output.weight: row 7" in line
    assert not list(out.iterdir())


def test_calibration_rounds_on_the_cluster_to_the_same_bytes(ray, saved, text, out, monkeypatch):
    needs.module("transformers")
    options = {"calibrate": text, "chunks": 4, "context": 32, "type": "Q4_0"}
    local = ggufsmith.convert_model(saved("mixtral"), out / "local.gguf", **options)
    monkeypatch.setattr("ggufsmith.calibrate.rounding.RowBlock.round", None)  # in this process only
    remote = ggufsmith.convert_model(saved("mixtral"), out / "remote.gguf", executor="ray", **options)
    assert remote.path.read_bytes() == local.path.read_bytes()


def test_without_ray_the_message_says_what_to_install(checkpoint, out, monkeypatch):
    monkeypatch.setitem(sys.modules, "ray", None)
    assert ".[ray]" in cli.refusal("convert", checkpoint, "-o", out, "--executor", "ray")
    assert not list(out.iterdir())
