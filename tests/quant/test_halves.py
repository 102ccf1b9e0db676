"""F16 and BF16. The baseline kernels take halves from the 65,536-entry table; the others ask the CPU."""

import gguf
import numpy as np
import pytest

from ggufsmith.quant import codec
from ggufsmith.quant.errors import WeightError
from ggufsmith.quant.types import TensorType

F16, BF16 = TensorType.F16, TensorType.BF16
EVERY_CODE = np.arange(1 << 16, dtype=np.uint16)[None]
both_types = pytest.mark.parametrize("type", [F16, BF16], ids=str)


def their_values(codes, type):
    with np.errstate(invalid="ignore"):
        return gguf.quants.dequantize(codes.view(np.uint8), gguf.GGMLQuantizationType(type.id))


def their_bytes(values, type):
    return gguf.quants.quantize(values, gguf.GGMLQuantizationType(type.id)).view(np.uint8)


def ascending(type):
    """Every finite value from zero up."""
    values = their_values(EVERY_CODE[:, : 1 << 15], type)
    return values[np.isfinite(values)]


@both_types
def test_every_code_widens_exactly(type, every_isa):
    values, expected = codec.decode(EVERY_CODE.view(np.uint8), type), their_values(EVERY_CODE, type)
    assert np.array_equal(values, expected, equal_nan=True)
    assert np.array_equal(np.signbit(values), np.signbit(expected))


@both_types
def test_every_value_every_tie_and_their_neighbours_round_to_nearest_even(type, every_isa):
    exact = ascending(type)
    ties = exact[:-1] + np.diff(exact) / 2
    sizes = np.concatenate([exact, ties, np.nextafter(ties, 0), np.nextafter(ties, np.inf)])
    values = np.stack([sizes, -sizes])
    assert np.array_equal(codec.encode(values, type), their_bytes(values, type))


@both_types
def test_the_limit_is_the_first_value_that_rounds_to_infinity(type, every_isa):
    below, largest = ascending(type)[-2:]
    limit = largest + (largest - below) / 2
    values = np.array([[np.nextafter(limit, 0)], [-limit]], np.float32)
    assert codec.decode(codec.encode(values[:1], type), type) == largest
    with pytest.raises(WeightError, match=f"row 1: .* overflows {type}"):
        codec.encode(values, type)


@pytest.mark.parametrize(("source", "target"), [(F16, BF16), (BF16, F16)], ids=str)
def test_one_kind_becomes_the_other_at_any_length(source, target, every_isa):
    for length in range(1, 40):
        data = their_bytes(np.random.default_rng(length).standard_normal((1, length), np.float32), source)
        assert np.array_equal(codec.transcode(data, source, target), their_bytes(their_values(data, source), target))
