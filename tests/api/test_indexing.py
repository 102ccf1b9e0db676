"""A tensor of an open model behaves as the array that it holds."""

import gguf
import numpy as np
import pytest

from ggufsmith import open_model
from ggufsmith.formats.sources import FileSource
from support.checkpoints import save_gguf

INDICES = np.s_[
    0, -1, np.int64(2), 1:3, :, ::-1, 4:0:-2, 3:1, 2:99, [3, 0, 3, -1], [], ..., None, (), (1, 2), (slice(1, 4), 0),
    (..., 5), ([1, 4], [0, 2]), [[1, 2], [0, 0]], np.array([True, False, True, False, False]),
]  # fmt: skip


@pytest.fixture(scope="module")
def tensors(tmp_path_factory):
    values = np.random.default_rng(0).normal(size=(5, 6, 32)).astype(np.float32)
    arrays = {"stack": values.astype(np.float16), "ids": np.arange(40, dtype=np.int32).reshape(5, 8)}
    path = save_gguf(tmp_path_factory.mktemp("indexing") / "a.gguf", arrays | {"vector": values[:, 0, 0].copy()})
    return open_model(path).tensors


@pytest.mark.parametrize("index", INDICES, ids=str)
@pytest.mark.parametrize("name", ["stack", "ids"])
def test_any_index_gives_what_numpy_gives(name, index, tensors):
    np.testing.assert_array_equal(tensors[name][index], tensors[name].numpy()[index], strict=True)


def test_the_other_ways_of_an_array(tensors):
    stack, vector = tensors["stack"], tensors["vector"]
    np.testing.assert_array_equal(stack[1, :, [3, 4]], stack.numpy()[1, :, [3, 4]], strict=True)
    np.testing.assert_array_equal(np.asarray(stack, np.float64), stack.numpy().astype(np.float64), strict=True)
    assert len(stack) == len(list(stack)) == 5 and vector[1:3].tolist() == vector.numpy()[1:3].tolist()
    assert np.asarray(tensors["ids"]).dtype == np.int32
    with pytest.raises(IndexError):
        stack[5]


def test_only_the_rows_that_are_asked_for_are_read(model, monkeypatch):
    tensor, reads, read = open_model(model).tensors["blk.1.ffn_up.weight"], [], FileSource.read
    (stored,) = [t for t in gguf.GGUFReader(model).tensors if t.name == tensor.name]
    values, row = gguf.quants.dequantize(stored.data, stored.tensor_type), tensor.nbytes // len(tensor)
    monkeypatch.setattr(FileSource, "read", lambda self, at, count: reads.append(count) or read(self, at, count))
    for index in (slice(100, 110), [200, 3, 4]):
        np.testing.assert_array_equal(tensor[index], values[index])
    assert reads == [10 * row, 2 * row, row]
    np.testing.assert_array_equal(np.asarray(tensor), values)
