"""Where the variants of one conversion go."""

import os
from dataclasses import dataclass
from pathlib import Path
from typing import Self

from ..formats.containers import CONTAINERS
from ..formats.locations import StrPath
from ..quant.errors import OptionError
from .plan import PlannedFile, Variant


@dataclass(frozen=True)
class Outputs:
    folder: Path
    filename: str | None
    """None gives each variant its conventional name."""
    shard_size: int | None

    @classmethod
    def at(cls, output: StrPath | None, shard_size: int | None, *, several: bool) -> Self:
        path = Path(output or "")
        if path.is_dir() or os.fspath(output or "").endswith(("/", os.sep)):
            return cls(path, None, shard_size)
        if several and (path.exists() or path.suffix in (".gguf", ".bin")):
            raise OptionError(f"{output}: with several types, the output must be a folder")
        return cls(path, None, shard_size) if several else cls(path.parent, path.name, shard_size)

    def plan(self, label: str, variant: Variant) -> list[PlannedFile]:
        from .card import file_stem  # slow to import, and `quantize` has no use for it

        model = variant.model
        name = self.filename or file_stem(model.metadata, label) + CONTAINERS[model.format].suffix
        return variant.plan(self.folder / name, max_size=self.shard_size)
