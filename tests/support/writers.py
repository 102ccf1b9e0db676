"""Writes the formats bit by bit, from their descriptions, for the tests that run without torch."""

import json
import struct
import zipfile
from typing import NamedTuple

import numpy as np

from ggufsmith.convert.decoding.checkpoint import DecodedCheckpoint
from support.tokenizers import write_json

_DTYPES = {"float32": "F32", "float16": "F16", "int8": "I8", "uint8": "U8", "int32": "I32", "int64": "I64"}


class Raw(NamedTuple):
    """Elements that NumPy has no type for."""

    dtype: str
    bits: np.ndarray


def bf16(values):
    bits = np.asarray(values, np.float32).view(np.uint32)
    return Raw("BF16", ((bits + 0x7FFF + (bits >> 16 & 1)) >> 16).astype(np.uint16))


def widened(raw):
    return (raw.bits.astype(np.uint32) << 16).view(np.float32)


def save_safetensors(path, tensors):
    header, data = {}, b""
    for name, tensor in tensors.items():
        dtype, array = tensor if isinstance(tensor, Raw) else (_DTYPES[tensor.dtype.name], tensor)
        header[name] = {"dtype": dtype, "shape": array.shape, "data_offsets": [len(data), len(data) + array.nbytes]}
        data += array.tobytes()
    text = json.dumps(header).encode()
    path.write_bytes(struct.pack("<Q", len(text)) + text + data)


def decoded(folder, tensors, **settings):
    """The weights that families see, of a checkpoint with this quantization_config."""
    write_json(folder / "config.json", {"quantization_config": settings})
    save_safetensors(folder / "model.safetensors", tensors)
    return DecodedCheckpoint.open(folder).tensors


def pack(fields, bits):
    """Each row as a stream of bits in 32-bit words."""
    stream = (np.asarray(fields, np.int64)[..., None] >> np.arange(bits) & 1).reshape(*fields.shape[:-1], -1)
    padding = [(0, 0)] * (stream.ndim - 1) + [(0, -stream.shape[-1] % 32)]
    return np.ascontiguousarray(np.packbits(np.pad(stream, padding), axis=-1, bitorder="little")).view("<i4")


class Quantized(NamedTuple):
    """A matrix of unsigned codes, with a scale and a zero for each group of columns."""

    bits: int
    codes: np.ndarray
    scales: np.ndarray
    zeros: np.ndarray
    groups: np.ndarray

    @classmethod
    def random(cls, shape=(96, 256), bits=4, group=32, *, symmetric=False, shuffled=False, lowest_zero=0):
        rng = np.random.default_rng(shape[0] + bits)
        groups = np.arange(shape[1]) // group
        grid = shape[0], groups[-1] + 1
        zeros = np.full(grid, 1 << bits - 1) if symmetric else rng.integers(lowest_zero, 1 << bits, grid)
        scales = rng.uniform(0.005, 0.02, grid).astype(np.float16)
        order = rng.permutation(groups) if shuffled else groups
        return cls(bits, rng.integers(0, 1 << bits, shape), scales, zeros, order.astype(np.int32))

    @property
    def values(self):
        return (self.scales[:, self.groups].astype(float) * (self.codes - self.zeros[:, self.groups])).astype("f4")

    def gptq(self, stem="m.", version=2):
        zeros = pack(self.zeros.T, self.bits)
        if version == 1:
            ones = pack(np.ones_like(self.zeros.T), self.bits)
            zeros = pack(self.zeros.T - 1, self.bits) if self.bits == 3 else zeros - ones
        parts = {"qweight": pack(self.codes, self.bits).T, "qzeros": zeros, "scales": self.scales.T}
        return {stem + name: part for name, part in (parts | {"g_idx": self.groups}).items()}

    def awq(self, stem="m."):
        order = np.arange(len(self.codes)).reshape(-1, 8)[:, [0, 2, 4, 6, 1, 3, 5, 7]].ravel()
        parts = {"qweight": pack(self.codes[order].T, 4), "qzeros": pack(self.zeros[order].T, 4)}
        return {stem + name: part for name, part in (parts | {"scales": self.scales.T}).items()}

    def compressed(self, stem="m."):
        parts = {"packed": pack(self.codes, self.bits), "scale": self.scales, "shape": np.array(self.codes.shape)}
        if (self.zeros != 1 << self.bits - 1).any():
            parts["zero_point"] = pack(self.zeros.T, self.bits).T
        if (np.diff(self.groups) < 0).any():
            parts["g_idx"] = self.groups
        return {f"{stem}weight_{name}": part for name, part in parts.items()}


def compressed_config(format="pack-quantized", **weights):
    scheme = {"num_bits": 4, "type": "int", "strategy": "group", "group_size": 32, "symmetric": True} | weights
    groups = {"group_0": {"targets": ["Linear"], "weights": scheme}}
    return {"quant_method": "compressed-tensors", "format": format, "config_groups": groups}


class Call(NamedTuple):
    name: str
    arguments: tuple | None = None


class Storage(NamedTuple):
    key: str
    count: int
    kind: str = "torch.FloatStorage"


def view(storage, offset, shape, strides):
    return Call("torch._utils._rebuild_tensor_v2", (storage, offset, shape, strides, False, {}))


def pickled(value):
    match value:
        case Call(name, arguments):
            named = b"c%b\n%b\n" % tuple(part.encode() for part in name.rsplit(".", 1))
            return named if arguments is None else named + pickled(arguments) + b"R"
        case Storage(key, count, kind):
            return pickled(("storage", Call(kind), key, "cpu", count)) + b"Q"
        case tuple():
            return b"(" + b"".join(map(pickled, value)) + b"t"
        case dict():
            return b"}(" + b"".join(pickled(key) + pickled(item) for key, item in value.items()) + b"u"
        case str():
            return b"X" + struct.pack("<I", len(value.encode())) + value.encode()
    return b"\x8a\x10" + int(value).to_bytes(16, "little", signed=True)


def save_torch(path, saved, storages, compression=zipfile.ZIP_STORED):
    """`saved` may be the pickle's own instructions."""
    with zipfile.ZipFile(path, "w", compression) as archive:
        archive.writestr(
            "archive/data.pkl", b"\x80\x02" + (saved if isinstance(saved, bytes) else pickled(saved)) + b"."
        )
        for key, array in storages.items():
            archive.writestr(f"archive/data/{key}", array.tobytes())
    return path


def save_state_dict(path, arrays):
    kinds = {"float32": "torch.FloatStorage", "float16": "torch.HalfStorage"}
    views = {
        name: view(Storage(name, a.size, kinds[a.dtype.name]), 0, a.shape, tuple(s // a.itemsize for s in a.strides))
        for name, a in arrays.items()
    }
    return save_torch(path, views, arrays)


def assert_any_rows(tensor, expected):
    """The whole tensor, and seeded ranges of its rows."""
    np.testing.assert_array_equal(tensor.numpy(), expected, strict=True)
    rows = expected.reshape(tensor.row_count, tensor.columns)
    for start, last in np.sort(np.random.default_rng(0).integers(0, len(rows), (8, 2))).tolist():
        np.testing.assert_array_equal(tensor.values(start, last + 1), rows[start : last + 1])
