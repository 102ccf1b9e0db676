"""The GGUF files of a folder, on this machine or on the Hub."""

import os
from collections.abc import Iterable
from pathlib import Path, PurePath
from urllib.parse import quote

from ..quant.errors import FormatError
from .gguf import shards
from .locations import StrPath, hub_folder


def models_in(names: Iterable[StrPath]) -> list[str]:
    """Each model once, by its first file. A name that is no folder stays as it is, whether or not it exists."""
    firsts: dict[str, str] = {}
    for file in (file for name in names for file in _files(name)):
        model = shards.without_number(file)
        firsts[model] = min(file, firsts.get(model, file))
    return list(firsts.values())


def _files(name: StrPath) -> list[str]:
    if (folder := Path(name)).is_dir():
        inside = [path.relative_to(folder) for path in folder.rglob("*") if not path.is_dir()]
        found = [str(folder / path) for path in _ggufs(inside)]
    elif address := hub_folder(name):
        from . import hub

        paths = hub.list_files(address)
        if address.path in paths:
            return [os.fspath(name)]
        revision = address.revision and quote(address.revision, safe="")
        ggufs = _ggufs(PurePath(path) for path in paths if path.startswith(address.prefix))
        found = [str(address._replace(revision=revision, path=path.as_posix())) for path in ggufs]
    else:
        return [os.fspath(name)]
    if not found:
        remedy = "if it is a checkpoint, give it to `ggufsmith convert`"
        raise FormatError.of("not-found", name, "this folder holds no GGUF file", remedy)
    return found


def _ggufs(paths: Iterable[PurePath]) -> list[PurePath]:
    """What is hidden belongs to some program, as do `.cache` and macOS's `._model.gguf`."""
    ggufs = (path for path in paths if path.suffix.lower() == ".gguf")
    return sorted(path for path in ggufs if not any(part.startswith(".") for part in path.parts))
