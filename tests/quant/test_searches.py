"""The error of `fast` and `best` against libggml's. The IQ types have test_grids.py."""

import numpy as np
import pytest

from ggufsmith.quant import codec
from ggufsmith.quant.types import TensorType
from support.ggml import squared_error

from .samples import COLUMNS, SCALAR, each_of, importance_of, sample, with_and_without_importance

K_QUANTS = [type for type in SCALAR if type.name.endswith("_K")]


def error_ratios(ggml, values, type, importance):
    """Of `fast` and of `best`, to libggml's. Its decoder reads all the blocks."""
    ours = [codec.encode(values, type, importance=importance, search=search) for search in ("fast", "best")]
    errors = [squared_error(values, ggml.decode(blocks, type), importance) for blocks in ours]
    return np.divide(
        errors, squared_error(values, ggml.decode(ggml.encode(values, type, importance), type), importance)
    )


def assert_targets(ggml, values, type, importance):
    fast, best = error_ratios(ggml, values, type, importance)
    assert best <= fast <= 1
    if type in K_QUANTS:
        assert best <= 0.97


@each_of(SCALAR)
@with_and_without_importance
def test_real_weights(ggml, real_weights, type, weighted):
    assert_targets(ggml, real_weights, type, importance_of(1, real_weights.shape[1]) if weighted else None)


@each_of(SCALAR)
@pytest.mark.parametrize("skew", [None, 1, 3])
@pytest.mark.parametrize("distribution", ["gaussian", "heavy-tailed"])
def test_random_weights(ggml, type, distribution, skew):
    assert_targets(ggml, sample(distribution, rows=96), type, importance_of(skew) if skew else None)


@each_of(K_QUANTS)
@pytest.mark.parametrize("factor", [10, 100])
def test_the_groups_beside_an_outlier(ggml, type, factor):
    values = sample("gaussian", rows=96).copy()
    values[:, ::256] *= factor
    assert max(error_ratios(ggml, values, type, None)) <= 1


@each_of(K_QUANTS)
@pytest.mark.parametrize("search", ["fast", "best"])
def test_ternary_weights_are_kept_where_there_is_importance(ggml, type, search):
    values = (np.random.default_rng(0).integers(-1, 2, (32, COLUMNS)) / 8).astype(np.float32)
    decoded = ggml.decode(codec.encode(values, type, importance=importance_of(1), search=search), type)
    assert squared_error(values, decoded) < 1e-3 * np.square(values).sum()


@each_of(K_QUANTS)
@pytest.mark.parametrize("search", ["fast", "best"])
def test_only_the_ratios_of_importance_matter(type, search):
    values, importance = sample(), importance_of(1)
    expected = codec.encode(values, type, importance=importance, search=search)
    for factor in 2.0**-100, 2.0**100:
        assert np.array_equal(codec.encode(values, type, importance=importance * factor, search=search), expected)


@with_and_without_importance
def test_q2_0_keeps_ternary_weights_and_best_uses_its_fourth_level(ggml, weighted):
    importance = importance_of(1) if weighted else None
    ternary = (np.random.default_rng(0).integers(-1, 2, (32, COLUMNS)) / 8).astype(np.float32)
    for search in codec.SEARCHES:
        blocks = codec.encode(ternary, TensorType.Q2_0, importance=importance, search=search)
        assert np.array_equal(ggml.decode(blocks, TensorType.Q2_0), ternary)
    assert error_ratios(ggml, sample(), TensorType.Q2_0, importance)[1] < 0.3
