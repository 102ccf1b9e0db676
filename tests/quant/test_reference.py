"""`reference` writes libggml's bytes, on every instruction set."""

import numpy as np
import pytest

from ggufsmith.quant import codec, isa
from ggufsmith.quant.errors import WeightError
from ggufsmith.quant.types import TensorType

from .samples import (
    FLOATS,
    SCALAR,
    arbitrary,
    each_of,
    hard_rows,
    importance_of,
    with_and_without_importance,
)


def assert_same_bytes(ggml, values, type, importance, labels=None):
    expected = ggml.encode(values, type, importance)
    for name in isa.available():
        with isa.forced(name):
            blocks = codec.encode(values, type, importance=importance, search="reference")
        wrong = np.flatnonzero((blocks != expected).any(axis=1))
        assert not [labels[row] if labels else row for row in wrong], name


@each_of(SCALAR + FLOATS)
@with_and_without_importance
def test_real_weights(ggml, real_weights, type, weighted):
    assert_same_bytes(ggml, real_weights, type, importance_of(1, real_weights.shape[1]) if weighted else None)


@each_of(SCALAR + FLOATS)
@pytest.mark.parametrize("importance", ["none", "even", "skewed", "partly zero"])
def test_hard_blocks(ggml, type, importance):
    sparse = importance_of(1)
    sparse[:40] = sparse[::7] = 0
    chosen = {"none": None, "even": importance_of(0), "skewed": importance_of(3), "partly zero": sparse}[importance]
    rows = hard_rows()
    if type is TensorType.MXFP4:  # ggml's exponent wraps around there, and ours stops at zero
        tiny = rows.pop("subnormal floats")[None]
        assert not ggml.decode(codec.encode(tiny, type, search="reference"), type).any()
    assert_same_bytes(ggml, np.stack(list(rows.values())), type, chosen, list(rows))


@each_of(SCALAR)
@with_and_without_importance
def test_arbitrary_matrices(ggml, type, weighted):
    for seed in range(30):
        values, importance = arbitrary(seed)
        assert_same_bytes(ggml, values, type, importance if weighted else None)


@each_of(type for type in SCALAR if type.block_size == 32)
@with_and_without_importance
def test_rows_that_end_inside_a_tile(ggml, real_weights, type, weighted):
    for columns in 32, 96, 480:
        assert_same_bytes(ggml, real_weights[:19, :columns], type, importance_of(1, columns) if weighted else None)


def test_every_half_in_range_rounds_to_the_same_fp8(ggml):
    halves = np.arange(1 << 16, dtype=np.uint16).view(np.float16).astype(np.float32)
    halves = halves[np.abs(halves) < 464]
    values = np.stack([halves, np.nextafter(halves, np.float32(0)), np.nextafter(halves, 2 * halves)])
    assert_same_bytes(ggml, values, TensorType.F8_E4M3, None)


@pytest.mark.parametrize(("value", "cause"), [(465, "overflows F8_E4M3"), (np.nan, "NaN")])
def test_what_fp8_cannot_hold_is_refused(value, cause):
    with pytest.raises(WeightError, match=f"row 1: .*{cause}"):
        codec.encode(np.array([[464, 1], [0, value]], np.float32), TensorType.F8_E4M3)
