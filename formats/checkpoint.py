"""A Hugging Face checkpoint: its config, and its weights in one file or in shards."""

import re
from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any, ClassVar, Self

from ..quant.errors import FormatError
from . import pytorch, safetensors
from .gguf import MAGIC
from .locations import Folder, Repository, StrPath, open_repository
from .sources import ByteSource, FileSource, head
from .tensors import Tensor
from .text import read_json
from .weight_files import SUFFIXES, Contents, WeightFiles
from .wrappers import unwrapped_config, unwrapped_tensors

# Buffers may be empty by design, as GPTQ's g_idx and Transformer Engine's _extra_state are.
_PARAMETER = re.compile(r"\.weight$|\.lora_")


@dataclass(frozen=True)
class Checkpoint:
    """Nothing is read until it is asked for, so a model that cannot be converted is refused before its download."""

    USUAL_NAMES: ClassVar[tuple[str, ...]] = ("model.safetensors", "pytorch_model.bin")
    """In order of preference. Each may instead be the stem of an index."""

    repository: Repository
    weights_file: str | None = None
    """Where the user named a file and not its folder. One shard stands for all of them."""

    @classmethod
    def open(cls, source: StrPath, *, stream: bool = False) -> Self:
        if (path := Path(source)).is_file():
            if head(FileSource.open(path)).startswith(MAGIC):
                cause = "this is a GGUF, where Hugging Face's own files are needed"
                raise FormatError.of(
                    "wrong-format", source, cause, "give the checkpoint or adapter that it was made from"
                )
            return cls(Folder(path.parent), None if path.suffix == ".json" else path.name)
        return cls(open_repository(source, stream=stream))

    @property
    def folder(self) -> Path:
        return self.repository.folder

    @property
    def fallbacks(self) -> tuple[Path, ...]:
        """Where to look, in order, for a small file that is missing. A fine-tune may have its base's folder here."""
        return ()

    @property
    def title(self) -> str:
        return self.repository.title

    @cached_property
    def config(self) -> dict[str, Any]:
        if not (self.folder / "config.json").exists():
            raise FormatError.of(
                "not-found", self.repository.name, "no config.json", "give the folder of a Hugging Face checkpoint"
            )
        return unwrapped_config(read_json(self.folder / "config.json"))

    @property
    def filenames(self) -> list[str]:
        """The names of the weight files."""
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
        """Under the names that they have in the bare model, whatever wrapped it in training."""
        tensors: dict[str, Tensor] = {}
        for source, (filename, indexed) in zip(self.sources, self._contents.items(), strict=True):
            if not filename.endswith(SUFFIXES):
                raise FormatError.of(
                    "unsupported-format",
                    source.name,
                    "not a weight file",
                    f"give a file that ends in one of {', '.join(SUFFIXES)}",
                )
            held = safetensors.read(source) if filename.endswith(".safetensors") else pytorch.read(source)
            for name in indexed or held:
                if name not in held:
                    raise FormatError.of(
                        "missing-tensor",
                        source.name,
                        f"lacks {name!r}, which the index puts there",
                        "download both again",
                    )
                if name in tensors:
                    raise FormatError.of(
                        "ambiguous-input",
                        source.name,
                        f"{name!r} is in an earlier shard too, and no index says which counts",
                        "download the .index.json, or save the model into an empty folder",
                    )
                tensors[name] = held[name]
        _refuse_zero3_and_fsdp_shards(tensors, self.repository.name)
        return unwrapped_tensors(tensors, self.repository.name)

    @cached_property
    def _contents(self) -> Contents:
        files = WeightFiles(self.repository, self.USUAL_NAMES)
        if self.weights_file is not None:
            return files.with_its_shards(self.weights_file)
        # A config.json beside an adapter is its base model's.
        is_model = Checkpoint.USUAL_NAMES == self.USUAL_NAMES and (self.folder / "config.json").exists()
        if is_model and (stated := self.config.get("transformers_weights")):
            return files.from_index_or_file(str(stated))
        return files.by_default()


def _refuse_zero3_and_fsdp_shards(tensors: Mapping[str, Tensor], origin: str) -> None:
    """DeepSpeed ZeRO-3 and FSDP keep a part of each weight on each GPU. Saved ungathered, they are not a model."""
    for name, tensor in tensors.items():
        if tensor.shape and not any(tensor.shape) and _PARAMETER.search(name):
            raise FormatError.of(
                "missing-tensor",
                origin,
                f"{name!r:.200} is empty, as DeepSpeed ZeRO-3 saves weights that it has not gathered",
                "recover them with the training checkpoint's zero_to_fp32.py, or save again with "
                "stage3_gather_16bit_weights_on_model_save",
            )
        if name.endswith("flat_param"):
            raise FormatError.of(
                "unsupported-format",
                origin,
                f"{name!r:.200} is one GPU's part of the weights, as FSDP flattens them",
                "save the model again with the state dict type FULL_STATE_DICT",
            )
