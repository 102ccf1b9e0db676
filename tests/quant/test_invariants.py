"""What holds for every type and search: the same bytes by any route, and no number lost in silence."""

import numpy as np
import pytest

from ggufsmith.quant import codec, isa
from ggufsmith.quant.errors import WeightError
from ggufsmith.quant.types import TensorType

from .samples import (
    FLOATS,
    QUANTIZED,
    arbitrary,
    each_of,
    every_search,
    hard_matrix,
    hard_rows,
    importance_of,
    least_importance,
    sample,
)


@each_of(QUANTIZED)
@every_search
def test_bytes_depend_on_neither_instruction_set_nor_chunking(type, search):
    for values, skewed in [(hard_matrix(), importance_of(2)), *map(arbitrary, range(4))]:
        for importance in least_importance(type, values.shape[1]), skewed:
            whole = codec.encode(values, type, importance=importance, search=search)
            for name in isa.available():
                with isa.forced(name):
                    chunks = np.split(values, [1, 8])
                    parts = [codec.encode(chunk, type, importance=importance, search=search) for chunk in chunks]
                assert np.array_equal(np.concatenate(parts), whole), name


@each_of(QUANTIZED)
@pytest.mark.parametrize("source", [TensorType.F16, TensorType.BF16, TensorType.Q8_0], ids=str)
def test_any_source_type_gives_the_bytes_of_its_values(type, source, every_isa):
    data, options = codec.encode(sample(rows=5), source), {"importance": importance_of(1), "search": "reference"}
    expected = codec.encode(codec.decode(data, source), type, **options)
    assert np.array_equal(codec.transcode(data, source, type, **options), expected)


@each_of(QUANTIZED + FLOATS)
def test_unaligned_arrays_are_read_and_nothing_is_written_beside_the_output(type, every_isa):
    values = sample(rows=3)
    expected = codec.encode(values, type, importance=least_importance(type))
    data = np.frombuffer(b"\0" + values.tobytes(), np.uint8)[1:].reshape(3, -1)
    room = np.full(expected.size + 130, 0xA5, np.uint8)
    codec.transcode(data, TensorType.F32, type, importance=least_importance(type), out=room[65:-65])
    assert room.tobytes() == b"\xa5" * 65 + expected.tobytes() + b"\xa5" * 65


@each_of(QUANTIZED)
@every_search
def test_hard_blocks_decode_to_finite_values(ggml, type, search):
    sparse = importance_of(1)
    sparse[:300] = 0
    for importance in least_importance(type), importance_of(3), sparse, 0 * sparse:
        blocks = codec.encode(hard_matrix(), type, importance=importance, search=search)
        # A scale that is not finite would make its values so, even those of level zero.
        decoded = dict(zip(hard_rows(), ggml.decode(blocks, type), strict=True))
        assert [name for name, row in decoded.items() if not np.isfinite(row).all()] == []
        assert not decoded["zeros"].any()
        assert np.abs(decoded["near 1e-30"]).max() < 1e-6


@each_of(set(QUANTIZED) - {TensorType.Q1_0})  # with one magnitude for a block, that one cannot follow an outlier
@every_search
def test_hard_blocks_stay_near(type, search):
    rows = hard_rows()
    limits = dict.fromkeys(("one positive value", "one negative value", "empty groups", "all positive"), 0.75)
    # Some IQ grids have no zero, so the neighbours of an outlier must take a share of it.
    limits |= {"an outlier": 0.95, "a negative outlier": 0.95}
    for name, limit in limits.items():
        blocks = codec.encode(rows[name][None], type, importance=least_importance(type), search=search)
        assert np.linalg.norm(codec.decode(blocks, type) - rows[name]) < limit * np.linalg.norm(rows[name]), name


@each_of(QUANTIZED + FLOATS)
@every_search
def test_nan_and_infinity_are_refused_by_row(type, search, every_isa):
    for value, cause, column in (np.nan, "NaN", 0), (np.inf, "infinite", 300), (-np.inf, "infinite", -1):
        values = sample(rows=9)
        values[7:, column] = value
        with pytest.raises(WeightError, match=f"row 7: a weight is {cause}"):
            codec.encode(values, type, importance=least_importance(type), search=search)


@each_of(set(QUANTIZED) - {TensorType.MXFP4})  # its scale spans float32
@every_search
def test_a_value_that_overflows_the_scale_is_refused_by_row(type, search, every_isa):
    for value in 4e8, -1e30, 3e38:
        values = sample(rows=9)
        values[7, 300] = value
        with pytest.raises(WeightError, match=f"row 7: .* overflows the scale of a {type} block"):
            codec.encode(values, type, importance=least_importance(type), search=search)


@each_of(QUANTIZED)
@every_search
def test_any_magnitude_is_stored_or_refused(type, search):
    row, refused = sample("heavy-tailed", rows=1), []
    row /= np.abs(row).max()
    for importance in least_importance(type), importance_of(1):
        for exponent in [*range(-148, 8, 5), *range(8, 32), *range(32, 128, 5)]:
            values = np.ldexp(row, exponent)
            try:
                blocks = codec.encode(values, type, importance=importance, search=search)
            except WeightError:
                refused.append(exponent)
            else:
                miss = np.linalg.norm(codec.decode(blocks, type).astype(float) - values)
                assert miss <= np.linalg.norm(values.astype(float)) + 1e-4, exponent
    assert min(refused, default=128) > 11
