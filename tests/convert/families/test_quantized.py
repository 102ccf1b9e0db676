"""Each family's Q4_K_M file in llama.cpp, against transformers on the weights that the file decodes to."""

import gguf
import numpy as np
import pytest

import ggufsmith
from support import llama, tiny_models
from support.families import SHARED, Case

pytestmark = pytest.mark.filterwarnings("ignore::ggufsmith.GGUFSmithWarning")

ROUNDED_WEIGHTS = 0.13  # of the worst row; Q4_K's typical error is 0.07
ROUNDED_ACTIVATIONS = 0.08  # in the worst product; 0.007 is typical
ALL_ROUNDING = 0.15  # in the best quarter of the positions: at others, it may change a choice of experts


def decoded_logits(path, tokens):
    folder = ggufsmith.export_model(path, path.with_suffix(".back")).path
    return tiny_models.outputs(tiny_models.load(folder), tokens)


def widened_logits(case, path):
    """Where there is no export, llama.cpp stands in: its F32 run is already held to transformers'."""
    return case.evaluate(ggufsmith.quantize_model(path, None, "F32", allow_requantize=True).path).values


def tensors_unlike(path, f32_path):
    """transformers is given the file's own weights, so a tensor in another's place must be found apart."""
    small, exact = (ggufsmith.open_model(each).tensors for each in (path, f32_path))
    assert small.keys() == exact.keys()
    pairs = {name: (tensor.numpy(), exact[name].numpy()) for name, tensor in small.items()}
    return [
        name
        for name, pair in pairs.items()
        if not (np.array_equal(*pair) or llama.row_errors(*pair).max() < ROUNDED_WEIGHTS)
    ]


def test_k_m_gives_the_logits_of_its_decoded_weights(tiny, tmp_path):
    path = ggufsmith.convert_model(tiny.folder, tmp_path, "Q4_K_M").path
    assert tensors_unlike(path, tiny.path) == []
    expected = decoded_logits(path, tiny.tokens) if tiny.case.exports else widened_logits(tiny.case, path)
    run = tiny.case.evaluate(path, exact_products=True)
    assert max(run.product_errors) < ROUNDED_ACTIVATIONS
    assert llama.row_errors(run.values, expected).max() < tiny.case.tolerance
    for older in {False, tiny.case.older}:  # as users run it, with repacked weights
        run = tiny.case.evaluate(path, older=older)
        assert np.quantile(llama.row_errors(run.values, expected), 0.25) < ALL_ROUNDING


def test_these_bounds_catch_two_swapped_rows_in_any_quantized_tensor(tmp_path):
    case = Case("qwen2_moe", SHARED | {"num_hidden_layers": 1})
    folder = case.save(tmp_path / "source")
    path, exact = (ggufsmith.convert_model(folder, tmp_path, type).path for type in ("Q4_K_M", "F32"))
    tokens = case.evaluate(path).tokens
    expected = decoded_logits(path, tokens)
    quantized = [tensor for tensor in gguf.GGUFReader(path, "r+").tensors if tensor.data.dtype == np.uint8]
    assert len(quantized) == 12
    for tensor in quantized:
        rows = tensor.data.reshape(-1, tensor.data.shape[-1])
        pair = tokens[:2] if tensor.name == "token_embd.weight" else [0, 1]
        rows[pair] = rows[pair[::-1]]
        assert tensors_unlike(path, exact) == [tensor.name]
        run = case.evaluate(path, exact_products=True)
        assert llama.row_errors(run.values, expected).max() > 10 * case.tolerance, tensor.name
        rows[pair] = rows[pair[::-1]]
