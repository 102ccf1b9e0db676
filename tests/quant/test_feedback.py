"""The kernel that rounds with error feedback."""

import numpy as np
import pytest

from ggufsmith.quant import codec, feedback, fields, isa
from ggufsmith.quant.types import TensorType

TYPES = sorted(fields.UNPACKABLE, key=str)


def problem(type, seed=0, rows=19, columns=512):
    """Weights, the covariance of correlated inputs, and that covariance prepared as the module's docstring says."""
    random = np.random.default_rng(seed)
    mixing = random.standard_normal((64, columns)) * random.lognormal(0, 0.5, columns)
    covariance = mixing.T @ mixing + 4 * np.eye(columns)
    importance = covariance.diagonal().astype(np.float32)
    order = feedback.column_order(importance, feedback.group_size(type))
    root = np.linalg.cholesky(np.linalg.inv(covariance[order][:, order])).T
    factor = np.ascontiguousarray((root / root.diagonal()[:, None]).T, np.float32)
    np.fill_diagonal(factor, root.diagonal() ** -2)
    weights = random.standard_normal((rows, columns), np.float32)
    return weights, covariance, feedback.Feedback(order, factor, importance)


def loss(blocks, type, weights, covariance):
    errors = codec.decode(blocks, type) - weights
    return np.sum(errors @ covariance * errors)


@pytest.mark.parametrize("type", [*TYPES, TensorType.IQ3_S, TensorType.IQ2_XS], ids=str)
def test_feedback_loses_far_less_than_an_importance_matrix(type):
    weights, covariance, prepared = problem(type)
    plain = loss(codec.encode(weights, type, importance=prepared.importance), type, weights, covariance)
    assert loss(feedback.encode(weights, type, prepared), type, weights, covariance) < plain * (
        0.4 if type in TYPES else 0.8
    )


def test_each_value_is_the_level_nearest_to_what_the_earlier_errors_ask_for():
    weights, _, prepared = problem(TensorType.Q4_0)
    blocks = feedback.encode(weights, TensorType.Q4_0, prepared)
    steps = np.repeat(blocks.reshape(len(weights), -1, 18)[..., :2].copy().view(np.float16)[..., 0], 32, axis=1)
    wanted, rounded, steps = (
        a[:, prepared.order].astype(float) for a in (weights, codec.decode(blocks, TensorType.Q4_0), steps)
    )
    for column in range(wanted.shape[1]):
        level = np.clip(wanted[:, column] / steps[:, column], -8, 7)
        assert np.abs(rounded[:, column] / steps[:, column] - level).max() < 0.501
        wanted[:, column + 1 :] -= np.outer(
            wanted[:, column] - rounded[:, column], prepared.factor[column + 1 :, column]
        )


@pytest.mark.parametrize("type", TYPES, ids=str)
def test_hard_rows_stay_finite_and_depend_on_no_other_row_or_instruction_set(type):
    weights, _, prepared = problem(type, seed=1)
    weights[0], weights[1], weights[2], weights[3, 7] = 0, 1, 1e-30, 3000
    blocks = feedback.encode(weights, type, prepared)
    assert np.isfinite(codec.decode(blocks, type)).all()
    assert np.array_equal(feedback.encode(weights[3:6], type, prepared), blocks[3:6])
    with isa.forced("baseline"):
        assert np.array_equal(feedback.encode(weights, type, prepared), blocks)
