"""Decoded values, judged bit for bit by the gguf package and by libggml."""

import re

import gguf
import numpy as np

from ggufsmith.quant import codec
from ggufsmith.quant.types import TensorType
from support import needs

from .samples import FLOATS, QUANTIZED, each_of


def any_blocks(type):
    """Enough of them to meet every code, and scales that are negative, subnormal, infinite or NaN."""
    return np.random.default_rng(2).integers(0, 256, (101, 7 * type.block_bytes), np.uint8)


def assert_same_bits(values, expected):
    assert np.array_equal(np.isnan(values), np.isnan(expected))
    numbers = ~np.isnan(expected)
    assert np.array_equal(values.view(np.int32)[numbers], expected.view(np.int32)[numbers])


@each_of({*QUANTIZED, *FLOATS} - {TensorType.Q1_0, TensorType.Q2_0})  # the package has no decoder for those
def test_any_bytes_decode_as_in_the_gguf_package(type, every_isa):
    blocks = any_blocks(type)
    with np.errstate(invalid="ignore", over="ignore"):
        expected = gguf.quants.dequantize(blocks, gguf.GGMLQuantizationType(type.id))
    assert_same_bits(codec.decode(blocks, type), expected)


@each_of([*QUANTIZED, TensorType.F8_E4M3])
def test_any_bytes_decode_as_in_libggml(ggml, type, every_isa):
    blocks = any_blocks(type)
    assert_same_bits(codec.decode(blocks, type), ggml.decode(blocks, type))


def test_the_type_table_is_libggmls(ggml):
    header = needs.llama_cpp("src/ggml/include/ggml.h").read_text()
    ids = [int(id) for id in re.findall(r"^ +GGML_TYPE_(?!COUNT)\w+ += (\d+),", header, re.M)]
    assert {t.id: (t.name, t.block_size, t.block_bytes) for t in TensorType} == {id: ggml.describe(id) for id in ids}
