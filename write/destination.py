"""Where the outputs of a job go. `convert` and `quantize` share it."""

import os
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Self

from ..architectures import projectors
from ..formats.containers import CONTAINERS
from ..formats.gguf import shards
from ..formats.gguf.naming import file_stem
from ..formats.locations import StrPath
from ..formats.model import Model
from ..quant.errors import OptionError, UnsupportedError, warn
from ..recipes.variant import Variant
from .plan import PlannedFile, plan

_PROJECTOR_PREFIX = "mmproj-"


@dataclass(frozen=True)
class Destination:
    folder: Path = Path()
    filename: str | None = None
    stem: str | None = None
    """With no `filename`, files are STEM-TYPE. With neither, they get their conventional names."""
    pruned: bool = False
    """A pruned model must not take the conventional name of the whole one."""
    shard_size: int | None = None
    shards_always: bool = True
    """Whether a model that fits in one shard is named and marked as that, as by llama-gguf-split."""
    keep_split: bool = False
    """Whether to write the shards that the source has."""
    resume: bool | None = False
    """Whether to go on from an interrupted run. None is for a job that cannot, which then leaves nothing behind."""

    def __post_init__(self) -> None:
        if self.keep_split and self.shard_size is not None:
            cause = "it and --split-max-size cannot be used together"
            raise OptionError.of("conflicting-options", "--keep-split", cause, "leave out one of them")

    def at(self, output: StrPath | None, *, several: bool) -> Self:
        """With the folder, or the file, that the user named."""
        path = Path(output or "")
        if path.is_dir() or os.fspath(output or "").endswith(("/", os.sep)):
            return replace(self, folder=path)
        if several and (path.exists() or path.suffix in (".gguf", ".bin")):
            raise OptionError.of("bad-option", output, "with several types, the output must be a folder")
        return replace(self, folder=path) if several else replace(self, folder=path.parent, filename=path.name)

    def for_projector(self, *, alone: bool) -> Self:
        """llama.cpp reads a projector from one file only."""
        if alone and self.shard_size:
            warn("option-ignored", "--split-max-size", "llama.cpp does not load a projector in shards")
        if alone or not self.filename:
            return replace(self, shard_size=None, pruned=False)
        if self.filename.lower().startswith(_PROJECTOR_PREFIX):
            cause = "with --mmproj the output is the text model, and this is a projector's name"
            raise OptionError.of("bad-output", self.filename, cause, "use --mmproj-only, or another name")
        return replace(self, filename=_PROJECTOR_PREFIX + self.filename, shard_size=None)

    def plan(self, label: str, variant: Variant) -> list[PlannedFile]:
        groups = _shards_of(variant.model) if self.keep_split else ()
        path = self.folder / self._name(label, variant.model)
        if (
            self.shard_size
            and not self.shards_always
            and (whole := plan(variant, path))[0].layout.size <= self.shard_size
        ):
            return whole
        return plan(variant, path, max_size=self.shard_size, groups=groups)

    def size_on_disk(self, variant: Variant) -> int:
        return sum(file.layout.size for file in replace(self, filename="model.gguf").plan("", variant))

    def _name(self, label: str, model: Model) -> str:
        if self.filename:
            return self.filename
        suffix = CONTAINERS[model.format].suffix
        if self.stem:
            return f"{self.stem}-{label}{suffix}"
        prefix = _PROJECTOR_PREFIX if model.architecture == projectors.ARCHITECTURE else ""
        return prefix + file_stem(model.metadata, f"pruned-{label}" if self.pruned else label) + suffix


def _shards_of(model: Model) -> list[list[str]]:
    if model.format != "gguf":
        cause = f"it is for GGUF, and this is a {model.format} file"
        raise UnsupportedError.of("option-not-applicable", "--keep-split", cause, "leave it out")
    return [list(tensors) for tensors in shards.tensors_by_file(model)]
