"""What is checked before files are written, and pointed out afterwards."""

from collections import Counter
from collections.abc import Sequence
from pathlib import Path

from ..formats import output
from ..formats.gguf import shards
from ..formats.sources import ByteSource, FileSource
from ..quant.errors import warn
from .journal import journal_path
from .plan import PlannedFile

_SHOWN = 8


def check_destinations(files: Sequence[PlannedFile], inputs: Sequence[ByteSource], scratch: int = 0) -> None:
    """Refuses files that would replace an input or overfill a disk, and makes their folders.

    `scratch` is the bytes that calibration will keep beside them.
    """
    protected = [source.path for source in inputs if isinstance(source, FileSource)]
    needed = Counter[Path]()
    for file in files:
        output.check_destination(file.path, protected)
        output.check_destination(journal_path(file), protected)
        needed[file.path.parent] += file.layout.size - output.space_held(output.partial_path(file.path))
    for folder, size in needed.items():
        folder.mkdir(parents=True, exist_ok=True)
        output.check_free_space(
            folder, size + scratch, "the output with calibration's scratch files" if scratch else "the output"
        )


def warn_of_stale_shards(files: Sequence[PlannedFile], inputs: Sequence[ByteSource]) -> None:
    """An earlier run that split the model otherwise leaves shards, which a pattern such as `NAME-*` also matches."""
    first = files[0].path
    model, split = _split_of(first)
    read = {source.path.resolve() for source in inputs if isinstance(source, FileSource)}
    stale = sorted(
        path.name
        for path in first.parent.glob("*-?????-of-?????.gguf")
        if _split_of(path)[0] == model and _split_of(path)[1] != split and path.resolve() not in read
    )
    if stale:
        more = f" and {len(stale) - _SHOWN} more" if stale[_SHOWN:] else ""
        remedy = f"delete them: {', '.join(stale[:_SHOWN])}{more}"
        warn("stale-shards", first, "shards of an earlier run lie beside the new output", remedy)


def _split_of(path: Path) -> tuple[str, str]:
    """What all shards of a model have in common, and what those of one split of it have: `-of-0000N.gguf`."""
    return shards.shard_name(path.name, 0, 0), "".join(path.name.rpartition("-of-")[1:])
