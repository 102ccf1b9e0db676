"""Models split over several GGUF files, with the names and `split.*` keys of llama-gguf-split."""

import re
from collections.abc import Mapping, Sequence
from pathlib import Path

import numpy as np

from ...quant.errors import FormatError, OptionError
from ..metadata import Metadata, Value, whole_number
from ..model import Entry, Model
from ..sources import Location
from ..tensors import Stored, Tensor
from . import spec
from .reader import read_file
from .writer import layout

NUMBER, COUNT, TENSOR_COUNT = "split.no", "split.count", "split.tensors.count"
LAYOUT_KEYS = (NUMBER, COUNT, TENSOR_COUNT, spec.FILLER)
MAX_SHARDS = 0xFFFF
_SUFFIX = re.compile(r"-\d{5}-of-\d{5}\.gguf$")


def read(source: Location, *, keep_unknown: bool = False) -> Model:
    """A whole model, given its only file or its first shard."""
    first = read_file(source, keep_unknown=keep_unknown)
    count = whole_number(first.metadata, COUNT)
    if count <= 1:
        return first
    if whole_number(first.metadata, NUMBER) != 0 or not source.filename.endswith(shard_name("", 0, count)):
        raise FormatError.of(
            "wrong-format",
            source.name,
            f"one shard of {count}",
            f"give the first, under a name that ends in {shard_name('', 0, count)}",
        )
    tensors: dict[str, Tensor] = dict(first.tensors)
    sources = [source]
    for number in range(1, count):
        name = shard_name(source.filename, number, count)
        try:
            sources.append(source.sibling(name))
        except FileNotFoundError:
            raise FormatError.of(
                "not-found", source.name, f"its shard {name} is missing", f"put all {count} side by side"
            ) from None
        shard = read_file(sources[-1], keep_unknown=keep_unknown)
        marks = whole_number(shard.metadata, NUMBER), whole_number(shard.metadata, COUNT)
        if marks != (number, count) or any(name in tensors for name in shard.tensors):
            raise FormatError.of(
                "damaged-file",
                sources[-1].name,
                f"not shard {number + 1} of the same split as {source.filename}",
                "download all the shards from one place",
            )
        tensors |= shard.tensors
    if (expected := whole_number(first.metadata, TENSOR_COUNT)) != len(tensors):
        raise FormatError.of(
            "damaged-file",
            source.name,
            f"its shards hold {len(tensors)} tensors, not {expected}",
            "download them again",
        )
    return Model("gguf", first.metadata, tensors, tuple(sources))


def shard_name(name: str, number: int, count: int) -> str:
    """The file name of a shard, given a prefix, the whole model's name or another shard's."""
    return f"{prefix_of(name)}-{number + 1:05}-of-{count:05}.gguf"


def prefix_of(name: str) -> str:
    """A file name less its extension and any shard's numbers."""
    return _SUFFIX.sub("", name).removesuffix(".gguf")


def without_number(name: str) -> str:
    """What the names of all shards of one split have in common."""
    return re.sub(r"-\d{5}(?=-of-\d{5}\.gguf$)", "-", name)


def leads_others(name: str) -> bool:
    """Whether this is the name of the first of several shards."""
    return bool(re.search(r"-00001-of-(?!00001)\d{5}\.gguf$", name))


def unsplit(metadata: Mapping[str, Value]) -> Metadata:
    """Without the keys that describe how the model lies in its files."""
    return {key: value for key, value in metadata.items() if key not in LAYOUT_KEYS}


def is_shard_name(name: str) -> bool:
    return bool(_SUFFIX.search(name))


def tensors_by_file(model: Model) -> list[dict[str, Stored]]:
    files: dict[str, dict[str, Stored]] = {source.name: {} for source in model.sources}
    for name, tensor in model.tensors.items():
        assert isinstance(tensor, Stored)
        files[tensor.source.name][name] = tensor
    return list(files.values())


def divide(path: Path, metadata: Metadata, groups: Sequence[list[Entry]]) -> list[tuple[Path, Metadata, list[Entry]]]:
    """The path, metadata and tensors of each shard."""
    if len(groups) > MAX_SHARDS:
        raise OptionError.of(
            "over-limit", "", f"{len(groups):,} shards are more than GGUF can number", "choose a larger shard size"
        )
    total = sum(map(len, groups))
    return [
        (
            path.with_name(shard_name(path.name, number, len(groups))),
            _with_split_keys(metadata, number, len(groups), total),
            group,
        )
        for number, group in enumerate(groups)
    ]


def group_by_size(metadata: Metadata, entries: Sequence[Entry], max_size: int) -> list[list[Entry]]:
    """Fills shards in order, headers counted. A shard is larger than `max_size` only if its one item is."""
    alignment = spec.alignment_of(metadata, "")
    first, later = (layout(_with_split_keys(metadata, number, 0, 0), []).size + alignment for number in (0, 1))
    groups: list[list[Entry]] = [[]]
    size = first
    for entry in entries:
        described = 24 + len(entry.name.encode("utf-8", "surrogateescape")) + 8 * len(entry.shape)
        cost = described + spec.padded(entry.nbytes, alignment)
        if size + cost > max_size and (groups[-1] or later + cost <= max_size):
            groups.append([])
            size = later
        groups[-1].append(entry)
        size += cost
    return groups


def _with_split_keys(metadata: Metadata, number: int, count: int, tensors: int) -> Metadata:
    own = unsplit(metadata) if number == 0 else {key: metadata[key] for key in metadata.keys() & {"general.alignment"}}
    return own | {NUMBER: np.uint16(number), COUNT: np.uint16(count), TENSOR_COUNT: np.int32(tensors)}
