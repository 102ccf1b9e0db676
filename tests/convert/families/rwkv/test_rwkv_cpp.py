"""rwkv.cpp's container, judged by the files that rwkv.cpp wrote."""

import json
import re
import struct

import gguf
import numpy as np
import pytest

import ggufsmith
from ggufsmith.convert.families.rwkv import for_rwkv_cpp
from ggufsmith.formats import rwkv_cpp
from ggufsmith.formats.sources import FileSource, MemorySource
from support import rwkv
from support.cli import refusal, succeed
from support.llama import relative_error

IN_FP32 = ("4v0-660K", "5v1-730K", "5v2-730K", "7v0-834K")
TEXT = b"The quick brown fox"
HEADER_BYTES = 24


@pytest.mark.parametrize("name", IN_FP32)
@pytest.mark.parametrize("type", ["Q5_0", "Q5_1", "FP16"])
def test_quantizing_gives_the_bytes_of_rwkv_cpp(name, type, tmp_path):
    succeed("quantize", "--search", "reference", rwkv.tiny(name, "FP32"), tmp_path / "ours.bin", type)
    expected = bytearray(rwkv.tiny(name, type).read_bytes())
    if (name, type) == ("4v0-660K", "FP16"):
        expected[4] = 101  # it dates from file version 100
    assert (tmp_path / "ours.bin").read_bytes() == expected


@pytest.mark.parametrize(("name", "type"), [*((name, "FP32") for name in IN_FP32), ("6v0-3m", "Q5_1")])
def test_written_tensors_have_the_names_and_shapes_of_its_converter(name, type):
    theirs = rwkv_cpp.read(FileSource.open(rwkv.tiny(name, type)))
    ours = for_rwkv_cpp.write(for_rwkv_cpp.read(theirs))
    assert all(re.fullmatch(r"blocks\.0\.att\.v\d", unused) for unused in theirs.tensors.keys() - ours.tensors.keys())
    for key, tensor in ours.tensors.items():
        np.testing.assert_allclose(tensor.numpy(), theirs.tensors[key].numpy(), rtol=1e-4, atol=1e-30, strict=True)


@pytest.mark.parametrize("version", rwkv.VERSIONS)
def test_a_checkpoint_becomes_every_type(trained, version, tmp_path):
    most = {"F32": 1e-5, "F16": 1e-3, "Q8_0": 0.03, "Q5_1": 0.15, "Q5_0": 0.15, "Q4_1": 0.4, "Q4_0": 0.4}
    expected = rwkv.logits(trained(version), version, TEXT)
    for output in ggufsmith.convert_model(trained(version), tmp_path, list(most), format="rwkv.cpp").outputs:
        model = ggufsmith.open_model(output.path)
        assert model.metadata["general.weight_type"] == model.tensors["blocks.1.att.key.weight"].type == output.type
        assert model.tensors["head.weight"].type in ("F16", "F32")
        assert relative_error(ggufsmith.load_rwkv(output.path).forward(TEXT)[0], expected) < most[output.type]


def test_quantizing_reports_sizes_and_the_histogram(tmp_path):
    said = succeed("quantize", source := rwkv.tiny("5v2-730K", "FP32"), path := tmp_path / "model.bin", "Q4_0").stdout
    ratio = source.stat().st_size / path.stat().st_size
    assert re.search(rf"size: [\d.]+ MB before, [\d.]+ kB after, ratio {ratio:.2f}\n", said)
    held = [tensor for tensor in ggufsmith.open_model(path).tensors.values() if tensor.type == "Q4_0"]
    blocks = np.concatenate([np.fromfile(path, np.uint8, t.nbytes, offset=t.offset) for t in held]).reshape(-1, 18)
    counts = np.bincount(np.concatenate([blocks[:, 2:] & 15, blocks[:, 2:] >> 4]).ravel())
    assert "histogram: " + " ".join(f"{share:.3f}" for share in counts / counts.sum()) in said


def test_inspect_knows_it_by_its_magic(tmp_path):
    (path := tmp_path / "misnamed.gguf").write_bytes(rwkv.tiny("5v2-730K", "Q5_1").read_bytes())
    found = json.loads(succeed("inspect", path, "--json").stdout)
    assert (found["format"], found["metadata"]["rwkv5.version"]) == ("rwkv.cpp", "5.2")
    entry = next(tensor for tensor in found["tensors"] if tensor["name"] == "blocks.3.ffn.key.weight")
    blocks = np.fromfile(path, np.uint8, entry["nbytes"], offset=entry["offset"])
    decoded = gguf.quants.dequantize(blocks, gguf.GGMLQuantizationType[entry["type"]]).reshape(entry["shape"])
    assert np.array_equal(decoded, ggufsmith.open_model(path).tensors[entry["name"]].numpy())
    succeed("check", path)


def test_a_type_that_rwkv_cpp_lacks_is_refused(trained, tmp_path):
    said = refusal("convert", trained("7"), "--format", "rwkv.cpp", "-t", "Q4_K_M", "-o", tmp_path)
    assert "not written in Q4_K; choose from" in said


@pytest.mark.parametrize(
    ("offset", "number", "said"),
    [
        (4, 100, "Q5_1, in the retired block layout of file version 100"),
        (4, 1, "file version 1 is not rwkv.cpp's"),
        (8, 257, "'emb.weight' has the shape (256, 64), where (257, 64) is expected"),
        (16, 13, "'blocks.12.ln1.weight' is missing"),
        (16, 11, "has no place in the model"),
        (16, 1 << 31, "layers, and the limit is"),
        (20, 4, "the model is Q4_1_O, a retired format"),
        (20, 5, "the model is Q4_2, a retired format"),
        (20, 6, "the model is Q4_3, a retired format"),
        (20, 99, "unknown type 99"),
        (HEADER_BYTES, 9, "claims 9 dimensions"),
        (HEADER_BYTES + 4, 1 << 30, "a name of 1,073,741,824 bytes"),
        (HEADER_BYTES + 8, 5, "tensor 'emb.weight' is Q4_2, a retired format"),
        (HEADER_BYTES + 12, 0, "not whole F32 blocks"),
        (HEADER_BYTES + 12, 1 << 31, "cut short or damaged"),
    ],
)
def test_a_wrong_field_gets_one_line(offset, number, said, tmp_path):
    data = bytearray(rwkv.tiny("5v2-730K", "Q5_1").read_bytes())
    struct.pack_into("<I", data, offset, number)
    (path := tmp_path / "model.bin").write_bytes(data)
    for command in ("inspect", path), ("quantize", path, "Q8_0"), ("convert", path, "-o", tmp_path):
        assert said in refusal(*command)
    assert list(tmp_path.iterdir()) == [path]


@pytest.mark.parametrize("version", ["4", "7"])
def test_a_file_cut_anywhere_is_refused(trained, version, tmp_path):
    path = ggufsmith.convert_model(trained(version, hidden=64, layers=2), tmp_path, format="rwkv.cpp").path
    data, ends = path.read_bytes(), [t.offset + t.nbytes for t in ggufsmith.open_model(path).tensors.values()]
    for length in [*range(4, 64), *ends[:-1], *(end - 1 for end in ends)]:
        with pytest.raises(ggufsmith.FormatError, match="cut short"):
            rwkv_cpp.read(MemorySource(data[:length]))
