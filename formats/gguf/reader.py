"""Reads one GGUF file. Every count, offset and size is checked here, so that nothing later has to."""

import math
from bisect import bisect_right
from collections.abc import Mapping
from dataclasses import replace

import numpy as np

from ...quant.errors import warn
from ...quant.types import TensorType
from ..cursor import Cursor
from ..metadata import Metadata, Value
from ..model import Model
from ..sources import ByteSource, head
from ..tensors import Stored
from ..text import refuse_placeholder
from . import journal, spec
from .unknown_types import Opaque

_TYPES = {type.id: type for type in TensorType}


def read_file(source: ByteSource, *, keep_unknown: bool = False) -> Model:
    """The header of one file, which may be a single shard. With `keep_unknown`, some tensors may be `Opaque`."""
    refuse_placeholder(source.name, head(source))
    header = _Header(source)
    if saved := journal.saved_header(source):
        warn(
            "interrupted-edit",
            source.name,
            "an edit was interrupted, so this is the file as it was",
            "`ggufsmith edit FILE` restores it",
        )
        header.skip(saved.start, "the saved header")
    origin = header.position
    tensor_count, key_count = header.counts()
    metadata = header.metadata(key_count)
    alignment = spec.alignment_of(metadata, source.name)
    tensors = header.tensors(tensor_count)
    start = spec.padded(header.position - origin, alignment)
    tensors = {name: replace(tensor, offset=start + tensor.offset) for name, tensor in tensors.items()}
    header.check_placement(tensors, alignment)
    if unknown := [tensor for tensor in tensors.values() if isinstance(tensor, Opaque)]:
        if not keep_unknown:
            raise unknown[0].error()
        starts = sorted(tensor.offset for tensor in tensors.values())
        ends = [*starts, source.size]
        tensors |= {t.name: replace(t, extent=ends[bisect_right(starts, t.offset)] - t.offset) for t in unknown}
    return Model("gguf", metadata, tensors, (source,))


class _Header(Cursor):
    def __init__(self, source: ByteSource) -> None:
        super().__init__(source, spec.MAX_HEADER_BYTES)
        self._strings = 0
        self._arrays = 0

    def counts(self) -> tuple[int, int]:
        if (magic := self.take(4, "the magic number")) != spec.MAGIC:
            raise self.error(
                "wrong-format",
                f"not a GGUF file: it starts with {magic!r}",
                "if it is a checkpoint, give it to `ggufsmith convert`",
            )
        (version,) = self.unpack("I", "the version")
        if version in (2 << 24, 3 << 24):
            raise self.error(
                "unsupported-format", "a big-endian GGUF file", "convert it with gguf-convert-endian first"
            )
        if version not in (2, 3):
            raise self.error(
                "unsupported-format",
                f"GGUF version {version} is not supported, only 2 and 3",
                "convert the model again",
            )
        tensors, keys = self.unpack("QQ", "the header")
        self._check_limit(tensors, spec.MAX_TENSORS, "tensors")
        self._check_limit(keys, spec.MAX_KEYS, "metadata keys")
        return tensors, keys

    def metadata(self, count: int) -> Metadata:
        metadata: Metadata = {}
        for _ in range(count):
            key = self._string("a metadata key")
            what = f"the key {key[:100]!r}"
            if key in metadata:
                raise self.damaged(f"{what} appears twice")
            metadata[key] = self._value(self.unpack("I", what)[0], what)
        return metadata

    def tensors(self, count: int) -> dict[str, Stored]:
        tensors: dict[str, Stored] = {}
        for _ in range(count):
            name = self._string("a tensor name")
            what = f"tensor {name[:100]!r}"
            if name in tensors:
                raise self.damaged(f"{what} appears twice")
            (rank,) = self.unpack("I", what)
            self._check_limit(rank, spec.MAX_RANK, f"dimensions for {what}")
            *dimensions, type_id, offset = self.unpack(f"{rank}QIQ", what)
            place = tuple(reversed(dimensions)), self.source, offset
            type = _TYPES.get(type_id)
            tensor = Stored(type, *place) if type else Opaque(TensorType.I8, *place, name, type_id)
            if math.prod(max(length, 1) for length in dimensions) >> 56:
                raise self.damaged(f"{what} has the impossible shape {tensor.shape}")
            if not tensor.type.holds(tensor.columns):
                raise self.damaged(f"{what} has rows of {tensor.columns}, which is not whole {tensor.type} blocks")
            tensors[name] = tensor
        return tensors

    def check_placement(self, tensors: Mapping[str, Stored], alignment: int) -> None:
        end, previous = 0, ""
        for name, tensor in sorted(tensors.items(), key=lambda item: (item[1].offset, item[1].nbytes)):
            if tensor.offset % alignment:
                raise self.damaged(f"tensor {name!r} is not aligned to {alignment} bytes")
            if tensor.offset < end:
                raise self.damaged(f"tensors {previous!r} and {name!r} overlap")
            end, previous = tensor.offset + tensor.nbytes, name
            if end > self.source.size:
                raise self.error(
                    "damaged-file",
                    f"cut short: tensor {name!r} ends at byte {end:,}, but the file has {self.source.size:,}",
                    "download or write it again",
                )

    def _string(self, what: str) -> str:
        return self.take(self.unpack("Q", what)[0], what).decode("utf-8", "surrogateescape")

    def _value(self, code: int, what: str) -> Value:
        if code == spec.STRING:
            return self._string(what)
        if code == spec.ARRAY:
            return self._array(what, depth=1)
        scalar: np.generic = self._scalars(code, 1, what)[0]
        return scalar.item() if code in (spec.UINT32, spec.FLOAT32, spec.BOOL) else scalar

    def _array(self, what: str, depth: int) -> Value:
        code, count = self.unpack("IQ", what)
        if code == spec.STRING:
            self._strings += count
            self._check_limit(self._strings, spec.MAX_STRINGS, f"strings by {what}")
            return self.strings(count, what)
        if code == spec.ARRAY:
            self._arrays += count
            self._check_limit(self._arrays, spec.MAX_ARRAYS, f"nested arrays by {what}")
            self._check_limit(depth + 1, spec.MAX_DEPTH, f"levels of arrays in {what}")
            return tuple(self._array(what, depth + 1) for _ in range(count))
        return self._scalars(code, count, what)

    def _scalars(self, code: int, count: int, what: str) -> np.ndarray:
        if code not in spec.SCALARS:
            raise self.damaged(f"{what} has the unknown value type {code}")
        return np.frombuffer(self.take(count * spec.SCALARS[code].itemsize, what), spec.SCALARS[code])

    def _check_limit(self, count: int, limit: int, what: str) -> None:
        if count > limit:
            raise self.error(
                "over-limit", f"damaged, or too large: it claims {count:,} {what}, and the limit is {limit:,}"
            )
