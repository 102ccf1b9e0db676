"""The plan: every byte of every output has its place before any tensor is read."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path

from ..formats.containers import CONTAINERS
from ..formats.gguf import shards
from ..formats.model import Entry, Layout, Model
from ..formats.tensors import Tensor
from ..quant import codec
from ..quant.errors import OptionError, UnsupportedError
from .selection import Choice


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


@dataclass(frozen=True)
class Variant:
    """One model to write: its final metadata, and the type of each tensor in file order."""

    model: Model
    choices: Mapping[str, Choice]
    importance: Mapping[str, Tensor] = field(default_factory=dict)

    def plan(
        self, path: Path, *, max_size: int | None = None, groups: Sequence[Sequence[str]] = ()
    ) -> list[PlannedFile]:
        """One file; or shards, which are filled to `max_size` or hold the given groups of tensors."""
        if max_size is not None and max_size <= 0:
            raise OptionError(f"the size of a shard must be positive, not {max_size}")
        entries = {name: self._entry(name) for name in self.choices}
        metadata = shards.unsplit(self.model.metadata)
        if max_size is None and not groups:
            parts = [(path, metadata, list(entries.values()))]
        elif self.model.format != "gguf":
            raise UnsupportedError(f"a {self.model.format} file cannot be split")
        elif max_size is None:
            parts = shards.divide(path, metadata, [[entries[name] for name in group] for group in groups])
        else:
            parts = shards.divide(path, metadata, shards.group_by_size(metadata, list(entries.values()), max_size))
        files = []
        for part_path, part_metadata, held in parts:
            layout = CONTAINERS[self.model.format].layout(part_metadata, held)
            files.append(PlannedFile(part_path, layout, tuple(self._placed(entry.name, layout) for entry in held)))
        return files

    def _entry(self, name: str) -> Entry:
        tensor, type = self.model.tensors[name], self.choices[name].type

        if type is not tensor.type and not (tensor.type in codec.DECODABLE and type in codec.ENCODABLE):
            raise UnsupportedError(f"tensor {name!r} cannot be converted from {tensor.type} to {type}")
        return Entry(name, type, tensor.shape, type.nbytes(tensor.size))

    def _placed(self, name: str, layout: Layout) -> PlannedTensor:
        return PlannedTensor(
            name, self.model.tensors[name], self.choices[name], layout.offsets[name], self.importance.get(name)
        )


def copy_of(model: Model) -> Variant:
    """The model with every tensor as it is, in the order it has."""
    return Variant(model, {name: Choice(tensor.type, "copied") for name, tensor in model.tensors.items()})
