"""Calibration's way of running a layer, against transformers' own: by micro-batch, and with no matrix in the layer."""

import pytest

import ggufsmith

pytest.importorskip("transformers")

import torch

from ggufsmith.calibrate import backward, matrices, sums
from ggufsmith.calibrate.survey import Survey
from ggufsmith.calibrate.workspace import temporary_workspace
from ggufsmith.convert.loading import load_checkpoint
from ggufsmith.convert.source import Source
from ggufsmith.run import attention, network, products
from ggufsmith.run.evaluation import final_states

pytestmark = pytest.mark.filterwarnings("ignore::ggufsmith.GGUFSmithWarning")


@pytest.fixture
def in_float32(monkeypatch):
    monkeypatch.setattr(torch.cpu, "get_capabilities", dict)
    products.compute_dtype.cache_clear()
    yield
    products.compute_dtype.cache_clear()


def error(found, expected):
    return float((found - expected).norm() / expected.norm())


@pytest.mark.parametrize("name", ["gpt2", "granite moe", "gpt-oss", "deepseek v3", "mamba 1"])
def test_a_hollow_layer_has_the_outputs_and_gradients_of_a_whole_one(name, saved, in_float32, monkeypatch):
    monkeypatch.setattr(attention, "_BLOCK_QUERIES", 5)
    monkeypatch.setattr(backward, "_SAMPLED_SHARE", 1)
    loaded, random = load_checkpoint(Source(saved(name), "gguf")), torch.Generator().manual_seed(0)
    model = network.Network(loaded.checkpoint, loaded.model, "cpu")
    last = len(model.layers) - 1
    with temporary_workspace() as workspace:
        survey = Survey(model, torch.randint(200, (2, 12), generator=random), workspace)
        survey.run(None, lambda *_: None, backwards=False, with_sensitivities=False)
        hidden, record = survey.kept["original", last, 0], survey.kept["record", last, 0]
        gradient = torch.randn(hidden.shape, generator=random)
        with model.hollow_layer(last) as layer:
            assert not layer.unmultiplied
            held = matrices.Matrices(matrices.rows_of(model.tensors), survey.temporary)
            found = backward.Backward(layer, held, 1, None).through(hidden, gradient, record)
    with model.layer(last, model.weights) as run:
        output = run(hidden)
    assert error(found, torch.autograd.grad(output, hidden, gradient)[0]) < 1e-4
    assert error(output.detach(), final_states(model, model.weights, survey.tokens, lambda _: None)) < 1e-4


@pytest.mark.parametrize("name", ["llama", "deepseek v3"])
def test_the_loss_does_not_depend_on_the_micro_batches(name, saved, text, unseen, tmp_path, in_float32, monkeypatch):
    def calibrated(file):
        options = {"calibrate": text, "chunks": 15, "context": 32}
        path = ggufsmith.convert_model(saved(name), tmp_path / file, "Q4_0", **options).path
        return ggufsmith.evaluate_model(path, saved(name), unseen, chunks=16, context=32).kld

    whole = calibrated("whole.gguf")
    monkeypatch.setattr(network, "BATCH_TOKENS", 128)
    assert calibrated("parts.gguf") == pytest.approx(whole, rel=0.25)


def test_the_bytes_depend_neither_on_threads_nor_on_where_matrices_wait(saved, text, tmp_path, monkeypatch):
    options = {"calibrate": text, "chunks": 4, "context": 32, "target_bpw": 4}
    monkeypatch.setattr(network, "BATCH_TOKENS", 64)
    held = ggufsmith.convert_model(saved("mixtral"), tmp_path / "held.gguf", threads=1, **options)
    monkeypatch.setattr(matrices, "CACHE_BYTES", 0)
    stored = ggufsmith.convert_model(saved("mixtral"), tmp_path / "stored.gguf", threads=3, **options)
    assert stored.path.read_bytes() == held.path.read_bytes()


def test_a_priority_sample_estimates_sums_without_bias():
    random = torch.Generator().manual_seed(0)
    weights, values = torch.randn(200, generator=random).exp(), torch.rand(200, generator=random)
    samples = [sums.priority_sample(weights, 50, seed) for seed in range(400)]
    assert all(len(kept) == 50 and weights.argmax() in kept for kept, _ in samples)
    mean = sum(float(values[kept] @ own) for kept, own in samples) / len(samples)
    assert mean == pytest.approx(float(values @ weights), rel=0.02)
