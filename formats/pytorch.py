"""What `torch.save` writes: a pickle that describes tensors as views of storages, and the storages' plain bytes.

Since PyTorch 1.6 these are the members of an uncompressed zip archive. Before, they followed one another.
"""

import io
import math
import struct
import zipfile
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, TypeAlias

from ..quant.errors import FormatError, UnsupportedError
from . import pickles, strided
from .cursor import Cursor
from .safetensors import is_shape, stored_as
from .sources import ByteSource, head
from .tensors import Foreign, Shape, Stored
from .text import damaged, refuse_placeholder

MAX_PICKLE_BYTES = 16 << 20
_MAX_DIRECTORY_BYTES = 8 << 20
# A view may repeat its storage's elements, as an expanded mask does, up to this many.
_MAX_EXPANDED = 1 << 24
_STRIDED_BATCH = 4 << 20

_LEGACY_MAGIC = 0x1950A86A20F9469CFC6C.to_bytes(10, "little")
_LOCAL_HEADER = struct.Struct("<4s22xHH")
# Where training scripts put the weights, beside the optimizer's state.
_STATE_DICT_KEYS = ("state_dict", "model_state_dict", "model", "module")

# safetensors' name for each dtype: its width, and PyTorch's names for it and for its storage.
_DTYPES = {
    "F64": (8, "float64 DoubleStorage"),
    "F32": (4, "float32 FloatStorage"),
    "F16": (2, "float16 HalfStorage"),
    "BF16": (2, "bfloat16 BFloat16Storage"),
    "I64": (8, "int64 LongStorage"),
    "I32": (4, "int32 IntStorage"),
    "I16": (2, "int16 ShortStorage"),
    "I8": (1, "int8 CharStorage"),
    "U64": (8, "uint64"),
    "U32": (4, "uint32"),
    "U16": (2, "uint16"),
    "U8": (1, "uint8 ByteStorage storage.UntypedStorage"),
    "BOOL": (1, "bool BoolStorage"),
    "F8_E4M3": (1, "float8_e4m3fn"),
    "F8_E4M3FNUZ": (1, "float8_e4m3fnuz"),
    "F8_E5M2": (1, "float8_e5m2"),
    "F8_E5M2FNUZ": (1, "float8_e5m2fnuz"),
    "F8_E8M0": (1, "float8_e8m0fnu"),
}

StorageExtents: TypeAlias = Mapping[str, tuple[int, int]]
"""Each storage's offset in the file, and its size."""


@dataclass(frozen=True)
class _Dtype:
    name: str
    width: int


@dataclass(frozen=True)
class _Storage:
    key: str
    dtype: _Dtype
    nbytes: int


@dataclass(frozen=True)
class _View:
    """As the file states it; nothing here is checked yet."""

    storage: Any
    offset: Any
    shape: Any
    strides: Any
    dtype: Any
    flags: Any


@dataclass(frozen=True)
class _Strided(Stored):
    @property
    def batch(self) -> int:
        return _STRIDED_BATCH


def _view_v3(
    storage: Any, offset: Any, shape: Any, strides: Any, _: Any, __: Any, dtype: Any, flags: Any = None
) -> Any:
    return _View(storage, offset, shape, strides, dtype, flags)


def _view_v2(storage: Any, offset: Any, shape: Any, strides: Any, _: Any = 0, __: Any = 0, flags: Any = None) -> Any:
    return _View(storage, offset, shape, strides, storage.dtype, flags)


def _with_attributes(rebuild: Any, _: Any, arguments: Any, __: Any) -> Any:
    return (_view_v3 if rebuild is _view_v3 else _view_v2)(*arguments)


def _empty_dict() -> dict[Any, Any]:
    """Not `dict` itself, which would hash whatever keys the file passed to it."""
    return {}


def _first(*arguments: Any) -> Any:
    return arguments[0] if arguments else None


_ALLOWED_GLOBALS: dict[str, Any] = {
    **{f"torch.{name}": _Dtype(dtype, width) for dtype, (width, names) in _DTYPES.items() for name in names.split()},
    "collections.OrderedDict": _empty_dict,
    "torch._utils._rebuild_tensor": _view_v2,
    "torch._utils._rebuild_tensor_v2": _view_v2,
    "torch._utils._rebuild_tensor_v3": _view_v3,
    "torch._tensor._rebuild_from_type_v2": _with_attributes,
    "torch._utils._rebuild_parameter": _first,
    "torch._utils._rebuild_parameter_with_state": _first,
    "torch.Tensor": None,
    "torch.nn.parameter.Parameter": None,
    # Values that a checkpoint holds beside its weights. Each is read as its argument.
    **dict.fromkeys(("torch.Size", "torch.device", "collections.Counter", "_codecs.encode"), _first),
    **dict.fromkeys(("__builtin__.set", "builtins.set"), _first),
}


def read(source: ByteSource) -> dict[str, Stored]:
    return read_with_extras(source)[0]


def read_with_extras(source: ByteSource) -> tuple[dict[str, Stored], dict[Any, Any]]:
    """The tensors of the state dict, and the outermost dict, in which some checkpoints also keep their settings."""
    refuse_placeholder(source.name, start := head(source))
    if start.startswith(b"PK\x03\x04"):
        saved, places = _read_archive(source)
    elif _LEGACY_MAGIC in start:
        saved, places = _read_legacy(source)
    else:
        raise FormatError.of(
            "wrong-format",
            source.name,
            f"not a PyTorch file: it starts with {start[:8]!r}",
            "give a file that `torch.save` wrote",
        )
    if not (views := _state_dict(saved)):
        raise FormatError.of(
            "wrong-format", source.name, "holds no state dict of named tensors", "give the file with the weights"
        )
    return {name: _tensor(source, places, name, view) for name, view in views.items()}, saved


def _state_dict(saved: Any) -> dict[str, _View]:
    for _ in _STATE_DICT_KEYS:
        if not isinstance(saved, dict):
            return {}
        if (nest := next((name for name in _STATE_DICT_KEYS if isinstance(saved.get(name), dict)), None)) is None:
            return {name: view for name, view in saved.items() if isinstance(name, str) and isinstance(view, _View)}
        saved = saved[nest]
    return {}


def _tensor(source: ByteSource, places: StorageExtents, name: str, view: _View) -> Stored:
    match view:
        case _View(_Storage() as storage, int(first), tuple(shape), tuple(strides), _Dtype() as dtype) if (
            first >= 0 and is_shape(shape) and len(strides) == len(shape) and all(is_shape([s]) for s in strides)
        ):
            pass
        case _:
            raise damaged(source.name, f"tensor {name!r} has no valid storage, shape and strides")
    if view.flags:
        raise UnsupportedError.of(
            "unsupported-format", source.name, f"tensor {name!r} is a negated view", "save it after `resolve_neg()`"
        )
    start, nbytes = places.get(storage.key, (0, -1))
    if nbytes < storage.nbytes:
        raise damaged(source.name, f"the storage of tensor {name!r} is missing or too short")
    span = strided.extent(shape, strides)
    if (span and (first + span) * dtype.width > storage.nbytes) or math.prod(shape) > max(span, _MAX_EXPANDED):
        raise damaged(source.name, f"tensor {name!r} of shape {shape} does not fit in its storage")
    return _stored_view(source, start + first * dtype.width if span else 0, dtype, shape, strides)


def _stored_view(source: ByteSource, offset: int, dtype: _Dtype, shape: Shape, strides: Shape) -> Stored:
    if strided.is_contiguous(shape, strides):
        return stored_as(dtype.name, shape, source, offset)
    gathered = strided.StridedSource(source, offset, dtype.width, shape, strides)
    tensor = stored_as(dtype.name, shape, gathered, 0)
    return tensor if isinstance(tensor, Foreign) else _Strided(tensor.type, shape, gathered, 0)


def _unpickle(cursor: Cursor) -> tuple[Any, dict[str, _Storage]]:
    storages: dict[str, _Storage] = {}

    def storage(reference: Any) -> _Storage:
        match reference:
            case ("storage", _Dtype() as dtype, str(key), _, int(count), *rest) if count >= 0 and rest in ([], [None]):
                return storages.setdefault(key, _Storage(key, dtype, count * dtype.width))
        raise cursor.error(
            "unsupported-format",
            "refers to something other than a tensor's storage",
            "save only the model's state_dict",
        )

    return pickles.load(cursor, _ALLOWED_GLOBALS, storage), storages


def _big_endian(source: ByteSource) -> UnsupportedError:
    return UnsupportedError.of(
        "unsupported-format", source.name, "saved on a big-endian machine", "load and save it again with PyTorch"
    )


def _read_legacy(source: ByteSource) -> tuple[Any, StorageExtents]:
    cursor = Cursor(source, MAX_PICKLE_BYTES)
    _magic, _version, system = (pickles.load(cursor, {}) for _ in range(3))
    if isinstance(system, dict) and system.get("little_endian") is False:
        raise _big_endian(source)
    saved, storages = _unpickle(cursor)
    keys = pickles.load(cursor, {})
    if not (isinstance(keys, list) and all(isinstance(key, str) and key in storages for key in keys)):
        raise cursor.damaged("its list of storages is not that of its tensors")
    places = {}
    for key in keys:
        nbytes = cursor.unpack("q", "a storage's length")[0] * storages[key].dtype.width
        places[key] = (cursor.position, nbytes)
        cursor.skip(nbytes, "a storage")
    return saved, places


def _read_archive(source: ByteSource) -> tuple[Any, StorageExtents]:
    try:
        with zipfile.ZipFile(_Seekable(source)) as archive:
            members = {member.filename.partition("/")[2]: member for member in archive.infolist()}
    except (zipfile.BadZipFile, ValueError, NotImplementedError, struct.error):
        raise FormatError.of(
            "damaged-file", source.name, "cut short or damaged: no valid zip directory", "download it again"
        ) from None
    if "data.pkl" not in members:
        raise FormatError.of(
            "wrong-format", source.name, "a zip archive, but not one that PyTorch saved", "unpack it first"
        )
    if "byteorder" in members and source.read(_member_extent(source, members["byteorder"])[0], 3).tobytes() == b"big":
        raise _big_endian(source)
    cursor = Cursor(source, MAX_PICKLE_BYTES)
    start, nbytes = _member_extent(source, members["data.pkl"])
    cursor.skip(start, "the pickle")
    cursor.expect(nbytes, "the pickle")
    saved, storages = _unpickle(cursor)
    return saved, {key: _member_extent(source, members[f"data/{key}"]) for key in storages if f"data/{key}" in members}


def _member_extent(source: ByteSource, member: zipfile.ZipInfo) -> tuple[int, int]:
    if member.compress_type != zipfile.ZIP_STORED:
        raise UnsupportedError.of(
            "unsupported-format",
            source.name,
            "was compressed after it was saved",
            "load and save it again with PyTorch",
        )
    if 0 <= member.header_offset <= source.size - _LOCAL_HEADER.size:
        magic, *lengths = _LOCAL_HEADER.unpack(source.read(member.header_offset, _LOCAL_HEADER.size).data)
        start = member.header_offset + _LOCAL_HEADER.size + sum(lengths)
        if magic == b"PK\x03\x04" and start + member.file_size <= source.size:
            return start, member.file_size
    raise damaged(source.name, f"{member.filename!r} is not where the zip directory puts it")


class _Seekable(io.RawIOBase):
    """A source as the file that `zipfile` asks for."""

    def __init__(self, source: ByteSource) -> None:
        self._source = source
        self._at = 0

    def seek(self, offset: int, whence: int = io.SEEK_SET) -> int:
        self._at = max(0, offset + (0, self._at, self._source.size)[whence])
        return self._at

    def read(self, size: int = -1) -> bytes:
        left = max(0, self._source.size - self._at)
        count = left if size < 0 else min(size, left)
        if count > _MAX_DIRECTORY_BYTES:
            raise FormatError.of(
                "over-limit",
                self._source.name,
                f"its zip directory is past {_MAX_DIRECTORY_BYTES >> 20} MiB",
                "save the model in shards, or as safetensors",
            )
        self._at += count
        return self._source.read(self._at - count, count).tobytes() if count else b""
