import gguf
import numpy as np
import pytest

from ggufsmith import OptionError, WeightError, dequantize_array, quantize_array

VALUES = np.random.default_rng(0).standard_normal((3, 700, 512), np.float32)


@pytest.mark.parametrize("values", [VALUES, VALUES[0, 0], VALUES[1, ::2, :256], VALUES[0].astype(np.float16)])
def test_any_shape_and_layout_gives_the_gguf_packages_blocks(values):
    expected = gguf.quants.quantize(values.astype(np.float32), gguf.GGMLQuantizationType.Q5_1)
    blocks = quantize_array(values, "q5_1", search="reference")
    assert blocks.dtype == np.uint8
    assert np.array_equal(blocks, expected)
    assert np.array_equal(
        dequantize_array(blocks, "Q5_1"), gguf.quants.dequantize(blocks, gguf.GGMLQuantizationType.Q5_1)
    )


def test_threads_do_not_change_the_bytes():
    assert np.array_equal(quantize_array(VALUES, "Q4_K", threads=1), quantize_array(VALUES, "Q4_K", threads=5))


def test_no_rows_give_no_blocks():
    assert quantize_array(np.zeros((0, 256)), "Q4_K").shape == (0, 144)


def test_the_first_bad_row_is_named():
    values = VALUES.copy()
    values[1, 600, 7] = values[2, 5, 0] = np.nan
    with pytest.raises(WeightError, match="row 1300"):
        quantize_array(values, "Q6_K")


@pytest.mark.parametrize(
    "arguments",
    [
        (np.zeros((2, 100)), "Q4_K"),
        (VALUES, "Q4_K_M"),
        (VALUES, "Q4_K", np.ones(3)),
        (VALUES, "Q4_K", np.full(512, np.nan)),
        (VALUES, "Q4_K", None, "quick"),
        (VALUES.astype(complex), "Q4_K"),
    ],
)
def test_bad_arguments_are_refused(arguments):
    with pytest.raises(OptionError):
        quantize_array(*arguments)


def test_bytes_that_are_not_whole_blocks_are_refused():
    with pytest.raises(OptionError, match="144-byte"):
        dequantize_array(np.zeros((1, 100), np.uint8), "Q4_K")
