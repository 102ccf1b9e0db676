"""PyTorch files: sound ones against `torch.load`, and damaged or hostile ones without torch."""

import contextlib
import pickle
import subprocess
import sys
import tracemalloc
import zipfile
from collections import OrderedDict

import numpy as np
import pytest
from numpy.lib.stride_tricks import as_strided

import ggufsmith
from ggufsmith.formats import pickles, pytorch, strided
from ggufsmith.formats.checkpoint import Checkpoint
from ggufsmith.formats.sources import FileSource, MemorySource
from ggufsmith.quant.errors import FormatError, GGUFSmithError, UnsupportedError
from support import needs
from support.checkpoints import llama_weights, save_llama, stored_tensors
from support.cli import refusal
from support.tokenizers import write_json
from support.writers import Call, Storage, assert_any_rows, pickled, save_state_dict, save_torch, view

VALUES = np.arange(2000, dtype=np.float32)
STORAGE = Storage("0", VALUES.size)


def read(path):
    return pytorch.read(FileSource.open(path))


def awkward_tensors(torch):
    torch.manual_seed(0)
    cube = torch.randn(6, 8, 10)
    noted = torch.randn(3)
    noted.note = "an attribute"
    tensors = OrderedDict(
        cube=cube,
        shared=cube,
        offset=cube[2],
        gaps=cube[1:, 1:5, ::3],
        permuted=cube.permute(2, 0, 1),
        expanded=cube[0, :1].expand(4, 10),
        parameter=torch.nn.Parameter(cube.bfloat16()[1].T),
        scalar=torch.tensor(3.0),
        empty=torch.empty(0, 4),
        noted=noted,
    )
    for dtype in "float64", "float16", "bfloat16", "int64", "int32", "int16", "int8", "uint8", "bool":
        tensors[dtype] = (cube * 20).to(getattr(torch, dtype))[1:]
    tensors._metadata = {"": {"version": 1}}
    return tensors


def assert_same_bytes(torch, ours, theirs):
    assert list(ours) == list(theirs)
    for name, expected in theirs.items():
        flat = expected.detach().contiguous().reshape(-1).view(torch.uint8).numpy()
        assert ours[name].shape == expected.shape
        assert ours[name].rows(0, ours[name].row_count).tobytes() == flat.tobytes(), name


@pytest.mark.parametrize("archive", [True, False])
@pytest.mark.parametrize("nest", [None, "state_dict", "model", "model_state_dict", "module"])
def test_against_torch_load(tmp_path, archive, nest):
    torch = needs.module("torch")
    tensors = awkward_tensors(torch)
    extras = {"epoch": 3, "rng": torch.ones(3), "optimizer": {"state": {0: {}}}, "size": torch.Size([1]), "id": b"\xff"}
    torch.save(
        {**extras, nest: tensors} if nest else tensors, tmp_path / "m.pt", _use_new_zipfile_serialization=archive
    )
    loaded = torch.load(tmp_path / "m.pt", weights_only=True)
    ours = read(tmp_path / "m.pt")
    assert_same_bytes(torch, ours, loaded[nest] if nest else loaded)
    assert [ours[name].type.name for name in ("float16", "bfloat16", "int32")] == ["F16", "BF16", "I32"]


@pytest.mark.parametrize("protocol", [2, 4, 5])
def test_float8_and_later_protocols(tmp_path, protocol):
    torch = needs.module("torch")
    tensors = {"e4": torch.randn(5, 7).to(torch.float8_e4m3fn).T, "e5": torch.randn(5, 7).to(torch.float8_e5m2)[2:]}
    torch.save(tensors, tmp_path / "m.pt", pickle_protocol=protocol)
    ours = read(tmp_path / "m.pt")
    assert_same_bytes(torch, ours, tensors)
    assert [tensor.dtype for tensor in ours.values()] == ["F8_E4M3", "F8_E5M2"]


def test_a_whole_module_and_a_negated_view_are_refused(tmp_path):
    torch = needs.module("torch")
    for saved, cause in (torch.nn.Linear(2, 2), "linear.Linear"), ({"w": torch._neg_view(torch.ones(2))}, "negated"):
        torch.save(saved, tmp_path / "m.pt")
        with pytest.raises(UnsupportedError, match=cause):
            read(tmp_path / "m.pt")


def test_any_strides_give_numpys_view(tmp_path, monkeypatch):
    monkeypatch.setattr(strided, "_PIECE_BYTES", 256)
    rng = np.random.default_rng(0)
    for _ in range(100):
        shape, strides = (
            tuple(rng.integers(*bounds, rank).tolist()) for rank in [rng.integers(1, 5)] for bounds in ((1, 7), (0, 90))
        )
        offset = int(rng.integers(100))
        path = save_torch(tmp_path / "m.pt", {"w": view(STORAGE, offset, shape, strides)}, {"0": VALUES})
        assert_any_rows(read(path)["w"], as_strided(VALUES[offset:], shape, [4 * stride for stride in strides]))


def test_zip64(tmp_path, monkeypatch):
    monkeypatch.setattr(zipfile, "ZIP64_LIMIT", 100)
    path = save_state_dict(tmp_path / "m.pt", {"a": VALUES, "b": -VALUES})
    assert b"PK\x06\x06" in path.read_bytes()
    np.testing.assert_array_equal(read(path)["b"].numpy(), -VALUES)


@pytest.mark.parametrize(
    "tensor",
    [
        view(STORAGE, 1, (2000,), (1,)),
        view(STORAGE, -1, (2,), (1,)),
        view(STORAGE, 5, (2,), (-1,)),
        view(STORAGE, 0, (-2, -2), (2, 1)),
        view(STORAGE, 0, (2, 2), (1999, 1)),
        view(STORAGE, 0, (2, 2), (1,)),
        view(STORAGE, 0, (1 << 20, 1 << 20), (0, 0)),
        view(STORAGE, 0, (1 << 100, 0), (1, 1)),
        view(STORAGE, 0, (1,) * 40, (1,) * 40),
        view(STORAGE, "0", (2,), (1,)),
        view(Storage("0", 1 << 60), 0, (1 << 40,), (1,)),
        view(Storage("absent", 2), 0, (2,), (1,)),
    ],
)
def test_a_view_must_lie_in_its_storage(tmp_path, tensor):
    with pytest.raises(FormatError, match=r"m.pt: damaged: .*'w'"):
        read(save_torch(tmp_path / "m.pt", {"w": tensor}, {"0": VALUES}))


@pytest.mark.parametrize("name", ["os.mkdir", "builtins.eval", "torch.storage._load_from_bytes"])
def test_no_code_is_run(tmp_path, name):
    with pytest.raises(UnsupportedError, match=name):
        read(save_torch(tmp_path / "m.pt", {"w": Call(name, (str(tmp_path / "made"),))}, {}))
    assert not (tmp_path / "made").exists()


@pytest.mark.parametrize(
    "instructions",
    [
        b"}r\xff\xff\xff\x7f",
        b"X\xff\xff\xff\x7f",
        b"\x8e" + b"\xff" * 7 + b"\x0f",
        b"}K\x01" + b"q\x00h\x00\x86" * 200 + b"K\x01s",
        b"})" + b"\x85" * 20000 + b"K\x01s",
        b"c" + b"a" * 100000,
        b"(ios\nmkdir\n",
        pickled(Call("collections.OrderedDict")) + b"}b",
    ],
    ids=["memo", "string", "bytes", "doubling key", "deep key", "long name", "instance", "attributes"],
)
def test_hostile_pickles_are_refused_in_little_memory(tmp_path, instructions):
    path = save_torch(tmp_path / "m.pt", instructions, {})
    tracemalloc.start()
    with pytest.raises(GGUFSmithError):
        read(path)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 8 << 20


def test_a_pickle_has_a_limited_length(tmp_path, monkeypatch):
    monkeypatch.setattr(pickles, "MAX_INSTRUCTIONS", 1000)
    with pytest.raises(FormatError, match="limit of 1,000"):
        read(save_torch(tmp_path / "m.pt", b"}" * 1000, {}))


def legacy_file():
    preamble = (0x1950A86A20F9469CFC6C, 1001, {"little_endian": True})
    saved = pickled({"w": view(Storage("0", 6), 0, (2, 3), (3, 1))})
    pickles = [*(pickle.dumps(value, 2) for value in preamble), saved + b".", pickle.dumps(["0"], 2)]
    return b"".join(pickles) + (6).to_bytes(8, "little") + VALUES[:6].tobytes()


@pytest.fixture(params=["archive", "legacy"])
def small_file(request, tmp_path):
    archive = save_state_dict(tmp_path / "m.pt", {"w": VALUES[:6].reshape(2, 3)})
    data = archive.read_bytes() if request.param == "archive" else legacy_file()
    assert pytorch.read(MemorySource(data))["w"].numpy().tolist() == [[0, 1, 2], [3, 4, 5]]
    return data


def test_every_truncation_is_refused(small_file):
    for length in range(len(small_file)):
        with pytest.raises(FormatError):
            pytorch.read(MemorySource(small_file[:length]))


@pytest.mark.filterwarnings("ignore:invalid escape sequence")
def test_changed_bytes_are_refused_or_read_within_bounds(small_file):
    rng = np.random.default_rng(0)
    for _ in range(1500):
        data = np.frombuffer(small_file, np.uint8).copy()
        data[rng.integers(len(data), size=2)] = rng.integers(256, size=2)
        with contextlib.suppress(GGUFSmithError):
            for tensor in pytorch.read(MemorySource(data.tobytes())).values():
                assert tensor.rows(0, tensor.row_count).size == tensor.nbytes


def test_other_files_are_named_for_what_they_are(tmp_path):
    with pytest.raises(UnsupportedError, match="compressed"):
        read(save_torch(tmp_path / "m.pt", {}, {}, zipfile.ZIP_DEFLATED))
    with pytest.raises(FormatError, match="no state dict"):
        read(save_torch(tmp_path / "m.pt", {"epoch": 1}, {}))
    for data, cause in (b"version https://git-lfs.github.com/spec/v1", "LFS"), (b"GGUF\3\0\0\0", "not a PyTorch file"):
        with pytest.raises(FormatError, match=cause):
            pytorch.read(MemorySource(data))


def test_a_lone_file_is_found_among_what_a_trainer_leaves(tmp_path):
    path = save_state_dict(tmp_path / "rwkv-final.pth", {"w": VALUES})
    for name in "training_args.bin", "optimizer.pt", "scheduler.pt", "rng_state_0.pth":
        (tmp_path / name).write_text("not weights")
    for source in path, tmp_path:
        checkpoint = Checkpoint.open(source)
        assert (list(checkpoint.tensors), [file.path for file in checkpoint.sources]) == (["w"], [path])


def test_shards_convert_as_safetensors_do_and_without_torch(tmp_path):
    folder = save_llama(tmp_path / "model")
    expected = stored_tensors(ggufsmith.convert_model(folder, tmp_path / "a.gguf", "Q8_0").path)
    (folder / "model.safetensors").unlink()
    weights = llama_weights()
    places = {name: f"pytorch_model-{number % 2}.bin" for number, name in enumerate(weights)}
    write_json(folder / "pytorch_model.bin.index.json", {"weight_map": places})
    for shard in set(places.values()):
        save_state_dict(folder / shard, {name: weights[name] for name in weights if places[name] == shard})
    script = "import sys, ggufsmith; ggufsmith.convert_model(*sys.argv[1:]); assert 'torch' not in sys.modules"
    subprocess.run([sys.executable, "-c", script, folder, tmp_path / "b.gguf", "Q8_0"], check=True)
    assert stored_tensors(tmp_path / "b.gguf") == expected

    (folder / "pytorch_model-1.bin").write_bytes((folder / "pytorch_model-1.bin").read_bytes()[:5000])
    assert "pytorch_model-1.bin: cut short" in refusal("convert", folder, "-o", tmp_path / "c.gguf")
