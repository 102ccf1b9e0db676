"""Tensors on disk, so that memory grows neither with the text nor with the number of layers."""

from dataclasses import dataclass
from pathlib import Path
from typing import Any

import torch
from torch.utils.serialization import config

from ..formats.output import naming

_CONFIG: Any = config  # which gains its methods as torch starts


@dataclass(frozen=True)
class Store:
    """Holds tensors, and tuples, lists and dicts of them, each in a file. Its name is the key, joined by hyphens."""

    folder: Path
    device: torch.device

    def __setitem__(self, key: tuple[object, ...], value: object) -> None:
        path = self.folder / file_name(key)
        # Given a path, torch would report a full disk as an internal error. It never checks its checksums.
        with naming(path), path.open("wb") as file, _CONFIG.patch("save.compute_crc32", False):
            try:
                torch.save(value, file)
            except RuntimeError as error:
                # After a failed write, torch fails again in closing the archive, and that hides the cause.
                if isinstance(error.__context__, OSError):
                    raise error.__context__ from None
                raise

    def __getitem__(self, key: tuple[object, ...]) -> Any:
        return torch.load(self.folder / file_name(key), self.device, weights_only=True)

    def __contains__(self, key: tuple[object, ...]) -> bool:
        return (self.folder / file_name(key)).exists()

    def mapped(self, key: tuple[object, ...]) -> Any:
        """For a value of which only a part is read, or that is only read once."""
        return torch.load(self.folder / file_name(key), self.device, weights_only=True, mmap=True)


def file_name(key: tuple[object, ...]) -> str:
    return "-".join(map(str, key))
