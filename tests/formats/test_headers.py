"""The GGUF and safetensors headers, against the libraries that define them."""

import json
import struct

import gguf
import numpy as np
import pytest
import safetensors.numpy

from ggufsmith import FormatError, open_model
from ggufsmith.formats import gguf as our_gguf
from ggufsmith.formats import safetensors as our_safetensors
from ggufsmith.formats import strings
from ggufsmith.formats.metadata import plain
from ggufsmith.formats.sources import FileSource, MemorySource
from ggufsmith.quant.types import TensorType
from support.checkpoints import save_gguf

DTYPES = ["u1", "i1", "u2", "i2", "u4", "i4", "u8", "i8", "f4", "f8", "?"]


def random_value(rng, depth=0):
    """An array, or at the top also a scalar."""
    numbers = rng.integers(0, 100, rng.integers(1, 4)).astype(rng.choice(DTYPES))
    text = "".join(map(chr, rng.integers(1, 0x3000, rng.integers(20))))
    choice = rng.integers(3 if depth else 5)
    if choice == 2 and depth < 3:
        return tuple(random_value(rng, depth + 1) for _ in range(rng.integers(1, 3)))
    return [numbers, [text, "", text], numbers, numbers[0], text][choice]


def test_random_metadata_survives_a_round_trip(tmp_path):
    rng = np.random.default_rng(0)
    metadata = {f"key.{number}": random_value(rng) for number in range(300)}
    header = our_gguf.layout(metadata, []).headers[0]
    read = our_gguf.read_file(MemorySource(header)).metadata
    assert our_gguf.layout(read, []).headers[0] == header
    assert list(map(plain, read.values())) == list(map(plain, metadata.values()))
    (tmp_path / "m.gguf").write_bytes(header + bytes(32))
    fields = gguf.GGUFReader(tmp_path / "m.gguf").fields
    assert all(fields[key].contents() == plain(value) for key, value in metadata.items() if type(value) is not tuple)


def test_every_truncation_is_refused(tmp_path):
    data = save_gguf(tmp_path / "m.gguf", {"t": np.ones((2, 8), np.float32)}, words=["a", "bc"]).read_bytes()
    for length in range(len(data)):
        with pytest.raises(FormatError):
            our_gguf.read_file(MemorySource(data[:length]))


def test_a_large_vocabulary_takes_few_reads_and_no_tensor_data(tmp_path, monkeypatch):
    tokens = [f"token{number}" for number in range(250_000)]
    path = save_gguf(tmp_path / "m.gguf", {"t": np.zeros(1 << 23, np.float32)}, **{"tokenizer.ggml.tokens": tokens})
    read, counts = FileSource.read, []
    monkeypatch.setattr(
        FileSource, "read", lambda self, offset, count: counts.append(count) or read(self, offset, count)
    )
    assert open_model(path).metadata["tokenizer.ggml.tokens"] == tokens
    assert len(counts) < 20
    assert sum(counts) < path.stat().st_size / 3


def test_the_type_table_is_that_of_the_gguf_package():
    # Q8_1 is never stored in files, and the package still has its size from before ggml shrank it.
    theirs = {type.name: (type.value, *sizes) for type, sizes in gguf.GGML_QUANT_SIZES.items()} | {"Q8_1": (9, 32, 36)}
    # The package may be older than ggml.
    known = [type for type in TensorType if type.id <= max(gguf.GGMLQuantizationType)]
    assert {type.name: (type.id, type.block_size, type.block_bytes) for type in known}.items() <= theirs.items()


def test_safetensors_of_every_shape_are_read():
    arrays = {"scalar": np.array(2, "f4"), "empty": np.zeros((0, 3), "f2"), "ints": np.arange(24).reshape(2, 3, 4)}
    tensors = our_safetensors.read(MemorySource(safetensors.numpy.save(arrays, {"format": "pt"})))
    assert tensors.keys() == arrays.keys()
    assert all(np.array_equal(tensors[name].numpy(), array) for name, array in arrays.items())


@pytest.mark.parametrize(
    "changes",
    [
        {"shape": [3]},
        {"shape": [-1, -2]},
        {"shape": [1 << 62, 1 << 62]},
        {"shape": "2"},
        {"dtype": "F99"},
        {"data_offsets": [4, 12]},
        {"data_offsets": [-8, 0]},
        {"data_offsets": [0]},
    ],
)
def test_we_refuse_the_safetensors_that_their_library_refuses(changes):
    header = json.dumps({"t": {"dtype": "F32", "shape": [2], "data_offsets": [0, 8]} | changes}).encode()
    data = struct.pack("<Q", len(header)) + header + bytes(8)
    with pytest.raises(safetensors.SafetensorError):
        safetensors.numpy.load(data)
    with pytest.raises(FormatError, match="'t'"):
        our_safetensors.read(MemorySource(data))


def test_strings_come_back_whole_from_any_cut_of_their_bytes():
    rng = np.random.default_rng(0)
    for _ in range(200):
        raw = [rng.bytes(rng.integers(12)) for _ in range(rng.integers(6))]
        texts = [each.decode("utf-8", "surrogateescape") for each in raw]
        data = strings.pack(texts)
        assert data == b"".join(struct.pack("<Q", len(each)) + each for each in raw)
        cut, count, found = int(rng.integers(len(data) + 1)), int(rng.integers(7)), []
        ends = [0, *[end for end in np.cumsum([8 + len(each) for each in raw]) if end <= cut][:count]]
        assert strings.unpack(data[:cut], 0, count, found) == ends[-1]
        assert found == texts[: len(ends) - 1]
    assert strings.unpack(b"\xff" * 16, 0, 1, []) == 0
