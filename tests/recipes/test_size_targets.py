"""`--target-size` and `--target-bpw`. Only the measured ones need torch."""

import itertools
import re

import numpy as np
import pytest

import ggufsmith
from ggufsmith.quant.types import TensorType
from ggufsmith.recipes.budget import Option, allocate
from support import llama, needs
from support.checkpoints import llama_weights, save_llama
from support.cli import refusal, succeed


@pytest.fixture
def checkpoint(tmp_path):
    return save_llama(tmp_path / "model")


@pytest.mark.parametrize("seed", range(20))
def test_the_allocation_is_the_best_that_fits(seed):
    random, types = np.random.default_rng(seed), [TensorType.Q2_K, TensorType.Q4_K, TensorType.Q6_K]
    costs = {(name, type): int(random.integers(1, 500)) for name in "abcde" for type in types}
    losses = {key: random.random() for key in costs}
    spare = int(random.integers(0, 900))
    limit = spare + sum(min(costs[name, type] for type in types) for name in "abcde")
    options = {name: [Option(type, losses[name, type]) for type in types] for name in "abcde"}
    chosen = [(name, choice.type) for name, choice in allocate(options, lambda *key: costs[key], spare).items()]
    plans = (list(zip("abcde", picks, strict=True)) for picks in itertools.product(types, repeat=5))
    fitting = [plan for plan in plans if sum(map(costs.get, plan)) <= limit]
    assert chosen == min(fitting, key=lambda plan: sum(map(losses.get, plan)))


@pytest.mark.parametrize("shard_size", [None, 100_000])
def test_a_size_is_nearly_filled_and_never_exceeded(shard_size, checkpoint, tmp_path):
    sizes = np.random.default_rng(0).integers(380_000, 950_000, 6).tolist()
    result = ggufsmith.convert_model(checkpoint, tmp_path / "out", target_size=sizes, split_max_size=shard_size)
    for size, output in zip(sizes, result.outputs, strict=True):
        assert 0.97 * size < sum(path.stat().st_size for path in output.paths) <= size


def test_bits_per_weight_are_met_and_llama_cpp_runs_the_file(checkpoint, tmp_path):
    (output,) = ggufsmith.convert_model(checkpoint, tmp_path, target_bpw=4.3).outputs
    assert 4.25 < output.bits_per_weight <= 4.3
    assert output.path.name.endswith("-4.3BPW.gguf")
    assert np.isfinite(llama.logits(output.path, "Hello")[1]).all()


@pytest.mark.parametrize(("flag", "low"), [("--target-size", 1000), ("--target-bpw", 1)])
def test_a_target_out_of_reach_names_the_smallest(flag, low, checkpoint, tmp_path):
    (least,) = re.findall(r"can be is ([\d.]+)", refusal("convert", checkpoint, flag, low, "-o", tmp_path))
    succeed("convert", checkpoint, flag, least, "-o", tmp_path)
    refusal("convert", checkpoint, flag, float(least) * 0.999, "-o", tmp_path)


@pytest.mark.parametrize("amount", ["0", "-1", "nan", "inf"])
def test_a_target_must_be_a_positive_number(amount, checkpoint):
    assert "positive number" in refusal("convert", checkpoint, "--target-bpw", amount, status=2)


def test_a_dry_run_shows_the_plan_that_is_written(checkpoint, tmp_path):
    said = succeed("convert", checkpoint, "--target-size", "600K", "--dry-run", "-o", tmp_path / "m.gguf").stdout
    assert "of the estimated loss" in said
    assert not (tmp_path / "m.gguf").exists()
    succeed("convert", checkpoint, "--target-size", "600K", "-o", tmp_path / "m.gguf")
    assert f"({(tmp_path / 'm.gguf').stat().st_size} bytes)" in said


def test_calibration_spends_nothing_on_a_matrix_whose_output_is_ignored(text, tmp_path):
    needs.module("transformers")
    weights = llama_weights()
    weights["model.layers.0.mlp.down_proj.weight"] *= 0
    folder = save_llama(tmp_path / "model", weights)
    result = ggufsmith.convert_model(folder, tmp_path, target_bpw=5, calibrate=text, chunks=8, context=32)
    bits = {t.name: TensorType[t.type].bits_per_weight for t in result.outputs[0].tensors}
    assert bits["blk.0.ffn_up.weight"] == TensorType.IQ1_S.bits_per_weight < bits["blk.1.ffn_up.weight"]
