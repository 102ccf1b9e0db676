"""The plan: every byte of every output has its place before any tensor is read."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

from ..architectures.runtimes import refuse_long_names
from ..formats import safetensors
from ..formats.containers import CONTAINERS
from ..formats.gguf import shards
from ..formats.model import Entry, Layout
from ..formats.tensors import Tensor
from ..quant import codec
from ..quant.errors import OptionError, UnsupportedError
from ..quant.types import TensorType
from ..recipes.variant import Choice, Variant

SAFETENSORS_SHARD_BYTES = 50 * 10**9


@dataclass(frozen=True)
class PlannedTensor:
    name: str
    source: Tensor
    choice: Choice
    offset: int
    importance: Tensor | None

    @property
    def nbytes(self) -> int:
        return self.choice.type.nbytes(self.source.size)


@dataclass(frozen=True)
class PlannedFile:
    path: Path
    layout: Layout
    tensors: tuple[PlannedTensor, ...]
    search: codec.Search | None


class Placement(NamedTuple):
    """Where one output holds a tensor, and in what form."""

    output: int
    path: Path
    offset: int
    """Of the tensor's first row."""
    type: TensorType
    importance: Tensor | None
    search: codec.Search | None

    @property
    def encoding(self) -> object:
        """Equal for two places that get the same bytes. Mixes agree on many tensors, which are then encoded once."""
        return self.type, id(self.importance), self.search

    @property
    def restores_grid(self) -> bool:
        return self.type is TensorType.Q4_0 and self.search != "reference"


def plan(
    variant: Variant, path: Path, *, max_size: int | None = None, groups: Sequence[Sequence[str]] = ()
) -> list[PlannedFile]:
    """One file; or shards, which are filled to `max_size` or hold the given groups of tensors."""
    if max_size is not None and max_size <= 0:
        raise OptionError.of("bad-option", "", f"the size of a shard must be positive, not {max_size}")
    model, entries = variant.model, _entries(variant)
    metadata = shards.unsplit(model.metadata)
    refuse_long_names(metadata, entries)
    if max_size is None and not groups:
        parts = [(path, metadata, list(entries.values()))]
    elif model.format != "gguf":
        raise UnsupportedError.of("option-not-applicable", path, f"a {model.format} file cannot be split")
    elif max_size is None:
        parts = shards.divide(path, metadata, [[entries[name] for name in group] for group in groups])
    else:
        parts = shards.divide(path, metadata, shards.group_by_size(metadata, list(entries.values()), max_size))
    layout = CONTAINERS[model.format].layout
    return [_file(variant, part_path, layout(keys, held), held) for part_path, keys, held in parts]


def plan_safetensors(variant: Variant, folder: Path) -> list[PlannedFile]:
    """The weight files of a Hugging Face folder."""
    groups: list[list[Entry]] = [[]]
    size = 0
    for entry in _entries(variant).values():
        if groups[-1] and size + entry.nbytes > SAFETENSORS_SHARD_BYTES:
            groups.append([])
            size = 0
        groups[-1].append(entry)
        size += entry.nbytes
    parts = [f"-{number:05}-of-{len(groups):05}" for number in range(1, len(groups) + 1)] if groups[1:] else [""]
    return [
        _file(variant, folder / f"model{part}.safetensors", safetensors.layout(held), held)
        for part, held in zip(parts, groups, strict=True)
    ]


def _entries(variant: Variant) -> dict[str, Entry]:
    entries = {}
    for name, (type, *_) in variant.choices.items():
        tensor = variant.model.tensors[name]
        if type is not tensor.type and not (tensor.type in codec.DECODABLE and type in codec.ENCODABLE):
            raise UnsupportedError.of("unsupported-type", name, f"it cannot be converted from {tensor.type} to {type}")
        entries[name] = Entry(name, type, tensor.shape, type.nbytes(tensor.size))
    return entries


def _file(variant: Variant, path: Path, layout: Layout, held: Sequence[Entry]) -> PlannedFile:
    tensors, choices, importance = variant.model.tensors, variant.choices, variant.importance
    placed = (PlannedTensor(n, tensors[n], choices[n], layout.offsets[n], importance.get(n)) for n, *_ in held)
    return PlannedFile(path, layout, tuple(placed), variant.search)
