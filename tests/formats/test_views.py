"""Random chains of lazy operations, against NumPy."""

import pickle

import numpy as np
import pytest

import ggufsmith
from ggufsmith.formats import views
from ggufsmith.formats.sources import MemorySource
from ggufsmith.formats.tensors import Stored
from ggufsmith.quant.types import TensorType


def stored(rng, shape, type):
    blocks = ggufsmith.quantize_array(rng.standard_normal(shape), type)
    tensor = Stored(TensorType[type], shape, MemorySource(b"pad" + blocks.tobytes()), 3)
    return tensor, ggufsmith.dequantize_array(blocks, type)


def random_step(rng, tensor, array):
    axis, other = rng.integers(array.ndim, size=2).tolist()
    match rng.integers(6):
        case 0:
            start = int(rng.integers(array.shape[axis]))
            stop = int(rng.integers(start, array.shape[axis])) + 1
            return views.narrow(tensor, axis, start, stop), array.take(range(start, stop), axis)
        case 1:
            return views.swapaxes(tensor, axis, other), array.swapaxes(axis, other)
        case 2:
            second, values = stored(rng, array.shape, "F16")
            return views.concatenate([tensor, second, tensor], axis), np.concatenate([array, values, array], axis)
        case 3:
            shape = tuple(rng.permutation(array.shape).tolist()) if rng.integers(2) else (array.size,)
            return views.reshape(tensor, shape), array.reshape(shape)
        case 4:
            return views.stack([tensor, tensor]), np.stack([array, array])
    return views.apply(tensor, "add", 1.0), array + 1


@pytest.mark.parametrize("long_run", [1, 300, 1 << 20])
@pytest.mark.parametrize("type", ["F32", "BF16", "Q8_0"])
def test_any_rows_of_any_chain(type, long_run, monkeypatch):
    monkeypatch.setattr(views, "_LONG_RUN_BYTES", long_run)
    rng = np.random.default_rng(0)
    for _ in range(150):
        tensor, array = stored(rng, (*rng.integers(1, 5, rng.integers(3)).tolist(), 64), type)
        for _ in range(rng.integers(1, 5)):
            tensor, array = random_step(rng, tensor, array)
        assert np.array_equal(pickle.loads(pickle.dumps(tensor)).numpy(), array)
        start = int(rng.integers(tensor.row_count))
        stop = int(rng.integers(start, tensor.row_count)) + 1
        assert np.array_equal(tensor.values(start, stop), array.reshape(-1, array.shape[-1])[start:stop])


def test_whole_blocks_move_without_decoding():
    tensor, _ = stored(np.random.default_rng(0), (2, 4, 64), "Q4_0")
    moved = views.narrow(views.swapaxes(views.concatenate([tensor, tensor], 1), 0, 1), -1, 32, 64)
    assert moved.type is TensorType.Q4_0
