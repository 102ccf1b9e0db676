"""A Hugging Face checkpoint: its config, and its weights in one file or in indexed shards."""

import os
import re
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any, ClassVar, Self

from ..quant.errors import FormatError
from . import pytorch, safetensors
from .locations import Folder, Repository, StrPath, open_repository
from .sources import ByteSource
from .tensors import Tensor
from .text import read_json

Reader = Callable[[ByteSource], Mapping[str, Tensor]]

_READERS: dict[str, Reader] = {
    ".safetensors": safetensors.read,
    ".bin": pytorch.read,
    ".pth": pytorch.read,
    ".pt": pytorch.read,
}
# What trainers and other runtimes leave beside the weights, under the same suffixes.
_NOT_WEIGHTS = re.compile(
    r"(training_args|optimizer|scheduler|scaler|rng_state|random_states|openvino_|ggml-).*|.*_optim_states\.pt"
)


@dataclass(frozen=True)
class Checkpoint:
    """Nothing is read until it is asked for, so a model that cannot be converted is refused before its download."""

    USUAL_NAMES: ClassVar[tuple[str, ...]] = ("model.safetensors", "pytorch_model.bin")
    """In order of preference. Each may instead be the stem of an index."""

    repository: Repository
    weights_file: str | None = None
    """The one file to read, where the user named a file and not its folder."""

    @classmethod
    def open(cls, source: StrPath, *, stream: bool = False) -> Self:
        if (path := Path(source)).is_file():
            return cls(Folder(path.parent), None if path.suffix == ".json" else path.name)
        return cls(open_repository(source, stream=stream))

    @property
    def folder(self) -> Path:
        return self.repository.folder

    @property
    def title(self) -> str:
        """`owner/name` for a model from the Hub or its cache; otherwise the name of the folder."""
        folder = Path(os.path.normpath(self.folder.absolute()))
        if folder.parent.name == "snapshots" and folder.parent.parent.name.startswith("models--"):
            return folder.parent.parent.name.removeprefix("models--").replace("--", "/", 1)
        return folder.name

    @cached_property
    def config(self) -> dict[str, Any]:
        if not (self.folder / "config.json").exists():
            raise FormatError(f"{self.repository.name}: no config.json; give the folder of a Hugging Face checkpoint")
        return read_json(self.folder / "config.json")

    @property
    def filenames(self) -> list[str]:
        """Of the weights."""
        return list(self._contents)

    @cached_property
    def sources(self) -> tuple[ByteSource, ...]:
        return tuple(self.repository.open(self.filenames))

    @cached_property
    def tensors(self) -> dict[str, Tensor]:
        """The weights. A subclass may derive others from those that are stored."""
        return self.stored

    @cached_property
    def stored(self) -> dict[str, Tensor]:
        tensors: dict[str, Tensor] = {}
        for source, (filename, indexed) in zip(self.sources, self._contents.items(), strict=True):
            if (suffix := Path(filename).suffix) not in _READERS:
                raise FormatError(f"{source.name}: not a kind of weight file that is read: {', '.join(_READERS)}")
            held = _READERS[suffix](source)
            for name in indexed or held:
                if name not in held:
                    raise FormatError(f"{source.name}: lacks {name!r}, which the index puts there; download both again")
                tensors[name] = held[name]
        return tensors

    @cached_property
    def _contents(self) -> dict[str, list[str]]:
        """The weight files, each with the tensors that an index takes from it."""
        present = set(self.repository.filenames())
        for usual in self.USUAL_NAMES:
            if f"{usual}.index.json" in present:
                shards = self._read_index(self.folder / f"{usual}.index.json")
                if self.weights_file in (None, *shards):
                    self._check_shards(shards, present)
                    return shards
            if usual in present and self.weights_file is None:
                return {usual: []}
        return {self.weights_file or self._only_weights(present): []}

    @staticmethod
    def _read_index(path: Path) -> dict[str, list[str]]:
        places = read_json(path).get("weight_map")
        if not (isinstance(places, dict) and all(isinstance(filename, str) for filename in places.values())):
            raise FormatError(f"{path}: has no weight_map from tensor names to file names")
        shards: dict[str, list[str]] = {}
        for name, filename in places.items():
            shards.setdefault(filename, []).append(name)
        return shards

    def _check_shards(self, shards: Mapping[str, object], present: set[str]) -> None:
        if missing := sorted(shards.keys() - present):
            more = f" and {len(missing) - 1} more" if len(missing) > 1 else ""
            raise FormatError(
                f"{self.repository.name}: the index names the shard {missing[0]!r}{more}, which the folder lacks; "
                "finish the download with `hf download`"
            )

    def _only_weights(self, present: set[str]) -> str:
        candidates = sorted(name for name in present if "/" not in name and not _NOT_WEIGHTS.fullmatch(name))
        for suffixes in (".safetensors", tuple(_READERS)):
            found = [name for name in candidates if name.endswith(suffixes)]
            if len(found) > 1:
                raise FormatError(
                    f"{self.repository.name}: several weight files ({', '.join(found[:3])}) and no index; "
                    "name one file, or download the .index.json"
                )
            if found:
                return found[0]
        raise FormatError(
            f"{self.repository.name}: no weights ({', '.join(_READERS)}); download them with `hf download`"
        )
