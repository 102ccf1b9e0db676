"""ggml's own encoders and decoders, through ctypes: the judge of the kernels."""

import ctypes

import numpy as np

from ggufsmith.quant.types import TensorType


class Ggml:
    def __init__(self, library):
        """`library` is the path of libggml-base."""
        self._library = ctypes.CDLL(str(library))
        self._quantize = self._library.ggml_quantize_chunk
        self._quantize.restype = ctypes.c_size_t
        self._quantize.argtypes = [ctypes.c_int, *[ctypes.c_void_p] * 2, *[ctypes.c_int64] * 3, ctypes.c_void_p]

    def describe(self, id):
        """A type's name, the values in its block, and the bytes of that block."""
        library = self._library
        library.ggml_type_name.restype = ctypes.c_char_p
        return library.ggml_type_name(id).decode().upper(), library.ggml_blck_size(id), library.ggml_type_size(id)

    def encode(self, values, type: TensorType, importance=None):
        values = np.ascontiguousarray(values, np.float32)
        rows, columns = values.shape
        blocks = np.zeros((rows, type.nbytes(columns)), np.uint8)
        weights = None if importance is None else np.ascontiguousarray(importance, np.float32)
        address = None if weights is None else weights.ctypes.data
        written = self._quantize(type.id, values.ctypes.data, blocks.ctypes.data, 0, rows, columns, address)
        assert written == blocks.size
        return blocks

    def decode(self, blocks, type: TensorType):
        blocks = np.ascontiguousarray(blocks)
        values = np.empty((len(blocks), blocks.shape[1] // type.block_bytes * type.block_size), np.float32)
        dequantize = getattr(self._library, "dequantize_row_" + type.name.lower().replace("_k", "_K"))
        dequantize.restype = None
        dequantize.argtypes = [ctypes.c_void_p, ctypes.c_void_p, ctypes.c_int64]
        dequantize(blocks.ctypes.data, values.ctypes.data, values.size)
        return values


def squared_error(values, decoded, importance=None):
    """The error that the searches are judged by."""
    by_column = np.square(decoded.astype(np.float64) - values).sum(axis=0)
    return float(by_column.sum() if importance is None else by_column @ importance)
