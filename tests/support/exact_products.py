"""Takes the rounding of activations out of a run in llama.cpp.

ggml rounds activations to 8 bits before it multiplies them by a quantized matrix. Over a model that adds up to several
percent, and changes choices of experts. Here each such product is measured against the exact one, then replaced by it.
"""

from ctypes import CFUNCTYPE, POINTER, Structure, c_bool, c_char_p, c_int32, c_int64, c_size_t, c_uint8, c_void_p, cast

import gguf
import numpy as np

OnNode = CFUNCTYPE(c_bool, c_void_p, c_bool, c_void_p)


class Tensor(Structure):
    """The start of ggml_tensor."""

    def floats(self):
        """With four axes. F32 values are not copied, so they can be written to."""
        kind = gguf.GGMLQuantizationType(self.type)
        if kind is gguf.GGMLQuantizationType.F32:
            return self.array(np.float32)
        block, size = gguf.GGML_QUANT_SIZES[kind]
        rows = self._strided(np.uint8, (self.ne[0] // block * size, *self.ne[1:]), (1, *self.nb[1:]))
        return gguf.quants.dequantize(rows, kind)

    def array(self, dtype):
        return self._strided(dtype, self.ne[:], self.nb[:])

    def _strided(self, dtype, lengths, strides):
        span = np.dot(np.subtract(lengths, 1), strides) + np.dtype(dtype).itemsize
        return np.ndarray(lengths[::-1], dtype, (c_uint8 * span).from_address(self.data), strides=strides[::-1])


Tensor._fields_ = (
    ("type", c_int32),
    ("buffer", c_void_p),
    ("ne", c_int64 * 4),
    ("nb", c_size_t * 4),
    ("op_params_and_flags", c_int32 * 18),
    ("src", POINTER(Tensor) * 10),
    ("view", c_void_p * 2),
    ("data", c_void_p),
)


class ExactProducts:
    """`callback` is for a context's `cb_eval`. The model's weights must not be repacked."""

    def __init__(self, llama):
        self.errors = []
        """Of each product as ggml computed it."""
        self._operation = llama.ggml_op_desc
        self._operation.restype, self._operation.argtypes = c_char_p, [c_void_p]
        self.callback = cast(OnNode(self._on_node), c_void_p)

    def _on_node(self, address, is_question, _):
        node, operation = Tensor.from_address(address), self._operation(address)
        if is_question:
            return (
                operation in (b"MUL_MAT", b"MUL_MAT_ID") and node.src[0].contents.type != gguf.GGMLQuantizationType.F32
            )
        weights, inputs, result = node.src[0].contents.floats(), node.src[1].contents.floats(), node.floats()
        if operation == b"MUL_MAT":
            exact = inputs @ weights.swapaxes(-1, -2)
        else:
            chosen = node.src[2].contents.array(np.int32)[0, 0]
            exact = (weights[0, chosen] @ inputs[0, ..., None])[None, ..., 0]
        self.errors.append(float(np.linalg.norm(result - exact) / np.linalg.norm(exact)))
        result[...] = exact
        return True
