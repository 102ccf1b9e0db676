"""Which files to make at once, when the folder may hold only so many bytes."""

from collections.abc import Callable, Sequence
from pathlib import Path
from typing import TypeAlias

from ..formats.gguf import shards
from ..quant.errors import GGUFSmithError
from .record import Artifact

# For the ledger, the documents and the records of unfinished files.
_SMALL_FILES = 256 << 10

Scratch: TypeAlias = Callable[[Sequence[Artifact]], int]
"""The bytes that making some artifacts takes beside their own."""


def require_room(planned: Sequence[Artifact], limit: int, scratch: Scratch) -> None:
    """Refuses at the start what would stop a later wave. Only models are deleted, so a projector lies beside each."""
    largest = max((each for each in planned if each.kind == "model"), key=lambda model: model.size)
    _require_within(limit, largest, _need([largest, *(each for each in planned if each.kind != "model")], scratch))


def next_wave(wanted: Sequence[Artifact], folder: Path, limit: int, scratch: Scratch) -> list[Artifact]:
    """The first, and as many others as fit."""
    wave = [wanted[0]]
    _require_within(limit, wave[0], _held_by_others(folder, wave) + _need(wave, scratch))
    for artifact in wanted[1:]:
        if _held_by_others(folder, larger := [*wave, artifact]) + _need(larger, scratch) <= limit:
            wave = larger
    return wave


def _need(wave: Sequence[Artifact], scratch: Scratch) -> int:
    return sum(artifact.size for artifact in wave) + scratch(wave) + _SMALL_FILES


def _require_within(limit: int, artifact: Artifact, need: int) -> None:
    if need > limit:
        cause = f"{artifact.name} needs {need:,} bytes, with what else the folder must hold, and the limit is {limit:,}"
        raise GGUFSmithError.of("no-space", "--max-disk", cause, "raise it, or leave out that type")


def _held_by_others(folder: Path, wave: Sequence[Artifact]) -> int:
    """What an interrupted run left of the wave's own files is continued or replaced, and so does not count."""
    names = [file.name for artifact in wave for file in artifact.files]
    own = *(f"{name}." for name in names), *(f"{shards.prefix_of(name)}.calibration." for name in names)
    others = [path for path in folder.glob("*") if not path.name.startswith(own)]
    return sum(file.stat().st_size for path in others for file in (path, *path.rglob("*")) if file.is_file())
