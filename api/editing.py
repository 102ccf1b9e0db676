"""Changes to a GGUF file that leave its tensors as they are: new metadata, splitting and merging."""

import re
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

from .analyze.checks import check_header
from .arguments import Size, checked, listed, size_in_bytes
from .convert.pipeline import Progress, Run, write_files
from .convert.plan import PlannedFile, copy_of
from .formats.containers import read_model
from .formats.gguf import journal, read_file, shards, slips, spec
from .formats.gguf.changes import changed
from .formats.gguf.refit import refitted_header
from .formats.locations import StrPath, open_file
from .formats.metadata import whole_number
from .formats.model import Model
from .formats.output import PendingFile
from .formats.sources import FileSource, Location
from .quant.errors import GGUFSmithError, UnsupportedError, warn

# The names of blobs in the Hub's cache, and in Ollama's store.
_HASH = re.compile(r"(sha256[-:])?[0-9a-f]{64}|[0-9a-f]{40}")


@dataclass(frozen=True)
class Written:
    paths: tuple[Path, ...]
    size: int
    """In bytes, of all those files."""
    copied: bool
    """False if only a header was written."""


@checked
def edit_model(
    path: StrPath,
    output: StrPath | None = None,
    *,
    set: Mapping[str, object] | None = None,
    remove: str | Collection[str] = (),
    progress: Progress | None = None,
) -> Written:
    """Sets and removes metadata, in `output` or else in place. It first undoes any edit that was interrupted.

    A value takes the standard type of its key, or else the type that the key has, or else one that suits it. A key
    written `KEY:TYPE` chooses the type. Where that is not a string, a value may be given as JSON text.
    """
    remove = listed(remove)
    source = open_file(path)
    if output is not None:
        model = _edited(_read(source), set or {}, remove)
        return _write(copy_of(model).plan(Path(output)), model, progress)
    if not isinstance(source, FileSource):
        raise GGUFSmithError(f"{source.name}: only a file on this machine can be edited in place; give an output")

    # A link stays a link, and the file that it names is what changes.
    real = source.path.resolve()
    real.open("r+b").close()
    lock = PendingFile(real)
    try:
        if journal.roll_back(real):
            warn(f"{source.name}: an earlier edit was interrupted, and has been undone")
        source = FileSource.open(path)
        model = _read(source)
        if _drop_header_copy(source, model):
            model = _read(source := FileSource.open(path))
        model = _edited(model, set or {}, remove)
        if (set or remove) and real.parent.name == "blobs" and _HASH.fullmatch(real.name):
            warn(
                f"{source.name}: this changes a download cache's copy, which is named by its hash and which other "
                "programs take for the published file; use -o to write a file of your own"
            )
        if not (set or remove) or _replace_header(source, model):
            return Written((Path(path),), real.stat().st_size, copied=False)
    finally:
        lock.release()
    return replace(_rewrite(real, model, progress), paths=(Path(path),))


@checked
def split_model(
    path: StrPath,
    prefix: StrPath,
    max_size: Size,
    *,
    no_tensor_first_split: bool = False,
    progress: Progress | None = None,
) -> Written:
    """Writes `PREFIX-00001-of-0000N.gguf` and so on, of at most `max_size` bytes each. A tensor is never divided."""
    max_size = size_in_bytes(max_size)
    model = _read(source := open_file(path))
    if Path(prefix).is_dir() or str(prefix).endswith("/"):
        prefix = Path(prefix, source.filename)
    files = copy_of(model).plan(Path(prefix), max_size=max_size)
    if no_tensor_first_split and files[0].tensors:
        files = copy_of(model).plan(Path(prefix), groups=[[], *([t.name for t in file.tensors] for file in files)])
    if over := [file.layout.size for file in files if file.layout.size > max_size]:
        warn(f"{len(over)} of the shards hold one item that is larger than the limit, up to {max(over):,} bytes")
    return _write(files, model, progress)


@checked
def merge_model(first_shard: StrPath, output: StrPath, *, progress: Progress | None = None) -> Written:
    """Joins the shards of a split model, which are found beside the first."""
    if shards.is_shard_name(Path(output).name):
        raise GGUFSmithError(f"{output}: the output is named like a shard; give only the first shard, then a new name")
    model = _read(open_file(first_shard))
    if not whole_number(model.metadata, shards.COUNT):
        raise GGUFSmithError(f"{model.sources[0].name}: not a split model, so there is nothing to merge")
    return _write(copy_of(model).plan(Path(output)), model, progress)


def _read(source: Location) -> Model:
    if (model := read_model(source)).format != "gguf":
        raise UnsupportedError(f"{source.name}: a {model.format} file has a fixed header; this works on GGUF only")
    return model


def _edited(model: Model, values: Mapping[str, object], remove: Collection[str]) -> Model:
    """Warns of what looks like a slip, and of each error that the change brings in."""
    result = replace(model, metadata=changed(model.metadata, values, remove, model.sources[0].name))
    slipped = list(slips.find(model.metadata, result.metadata))
    for slip in slipped:
        warn(slip)
    if errors := [finding for finding in check_header(result) if finding.severity == "error"]:
        said = " ".join(slipped)
        known = {finding.subject for finding in check_header(model) if finding.severity == "error"}
        if new := [finding for finding in errors if finding.subject not in known and finding.cause not in said]:
            more = f" ({len(new) - 1} more: see `ggufsmith check`)" if new[1:] else ""
            warn(f"the edited file has an error: {new[0].subject}: {new[0].cause}{more}")
    return result


def _write(files: Sequence[PlannedFile], model: Model, progress: Progress | None) -> Written:
    write_files(files, model.sources, Run(progress=progress))
    return Written(tuple(file.path for file in files), sum(file.layout.size for file in files), copied=True)


def _drop_header_copy(source: FileSource, model: Model) -> bool:
    """An edit that stopped in its first or last step left the file whole, and only the copy to remove."""
    if not (tensors := shards.tensors_by_file(model)[0].values()):
        return False
    data = range(min(t.offset for t in tensors), max(t.offset + t.nbytes for t in tensors))
    return journal.drop_copy(source, data, spec.alignment_of(model.metadata, source.name))


def _replace_header(source: FileSource, model: Model) -> bool:
    if header := refitted_header(read_file(source), model.metadata):
        journal.replace_header(source, header)
    return bool(header)


def _rewrite(path: Path, model: Model, progress: Progress | None) -> Written:
    """Writes the first file anew, beside itself, and renames it. Further shards hold no metadata to change."""
    is_split = whole_number(model.metadata, shards.COUNT) > 0
    groups = [list(tensors) for tensors in shards.tensors_by_file(model)] if is_split else []
    first = replace(copy_of(model).plan(path, groups=groups)[0], path=path)
    mode = path.stat().st_mode
    written = _write([first], replace(model, sources=()), progress)
    path.chmod(mode)
    return written
