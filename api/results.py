"""What writing a model gives back. A dry run gives the same, exactly, without the files."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import TYPE_CHECKING

from .analyze.memory import Memory
from .calibrate.effort import CalibrationCost
from .convert.source import Component
from .quant.errors import Notice

if TYPE_CHECKING:
    from .write.plan import PlannedFile


@dataclass(frozen=True)
class TensorChoice:
    name: str
    shape: tuple[int, ...]
    source_type: str
    type: str
    nbytes: int
    reason: str
    fell_back: bool
    """Whether its rows did not fit the type that it should have had."""


@dataclass(frozen=True)
class Output:
    """One model, in one file or in shards."""

    type: str
    paths: tuple[Path, ...]
    size: int
    """In bytes, of all its files."""
    tensors: tuple[TensorChoice, ...]
    histogram: tuple[int, ...] = ()
    """From quantizing a rwkv.cpp file: how many quantized values lie in each sixteenth of their type's range."""
    component: Component = "text"
    memory: Memory | None = None
    """From `fit`: what llama.cpp needs for it, at the context that was asked for. A projector has its own."""
    sizes: tuple[int, ...] = ()
    """In bytes, of each of its files."""

    @property
    def path(self) -> Path:
        """The file to open: the only one, or the first shard."""
        return self.paths[0]

    @property
    def bits_per_weight(self) -> float:
        weights = sum(math.prod(tensor.shape) for tensor in self.tensors)
        return 8 * sum(tensor.nbytes for tensor in self.tensors) / max(weights, 1)


@dataclass(frozen=True)
class Result:
    outputs: tuple[Output, ...]
    """One for each type, in the order asked; then for `like`, for each size target, for COPY, and for any projector."""
    source_size: int
    written: bool
    warnings: tuple[Notice, ...] = field(default=(), compare=False)
    calibration: CalibrationCost | None = field(default=None, compare=False)
    """From a dry run with `calibrate`."""

    @property
    def path(self) -> Path:
        return self.outputs[0].path

    @property
    def ratio(self) -> float:
        """How many times smaller than the source the first output is."""
        return self.source_size / self.outputs[0].size


def output_of(label: str, files: Sequence["PlannedFile"], component: Component = "text") -> Output:
    tensors = tuple(
        TensorChoice(t.name, t.source.shape, t.source.type.name, t.choice.type.name, t.nbytes, *t.choice[1:])
        for file in files
        for t in file.tensors
    )
    paths, sizes = tuple(file.path for file in files), tuple(file.layout.size for file in files)
    return Output(label, paths, sum(sizes), tensors, component=component, sizes=sizes)
