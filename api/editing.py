"""Changes to a GGUF file that leave its tensors as they are: new metadata, splitting and merging."""

import re
from collections.abc import Collection, Iterator, Mapping, Sequence
from contextlib import contextmanager, nullcontext
from dataclasses import dataclass, field, replace
from pathlib import Path

from .analyze.difference import KeyChange, key_changes
from .analyze.edit_mistakes import warn_of_changes
from .arguments import Size, checked, listed, size_in_bytes, with_warnings
from .formats.containers import read_model
from .formats.gguf import journal, read_file, shards, spec, tokens
from .formats.gguf.changes import changed
from .formats.gguf.refit import refitted_header
from .formats.locations import StrPath, open_file
from .formats.metadata import Metadata, whole_number
from .formats.model import Model
from .formats.output import PendingFile, check_destination
from .formats.sources import FileSource, Location
from .formats.text import read_text
from .quant.errors import GGUFSmithError, Notice, UnsupportedError, warn
from .quant.threads import Progress
from .recipes.variant import copy_of
from .write.pipeline import Writers, write_files
from .write.plan import PlannedFile, plan

# The names of blobs in the Hub's cache, and in Ollama's store.
_HASH = re.compile(r"(sha256[-:])?[0-9a-f]{64}|[0-9a-f]{40}")


@dataclass(frozen=True)
class Written:
    paths: tuple[Path, ...]
    size: int
    """In bytes, of all those files."""
    copied: bool
    """False if only a header was written."""
    warnings: tuple[Notice, ...] = field(default=(), compare=False)
    changes: tuple[KeyChange, ...] = ()
    """The keys that an edit gave another value."""
    written: bool = True
    """False after a dry run, when the rest says what would have been."""


@dataclass(frozen=True)
class _Edit:
    values: Mapping[str, object]
    remove: Collection[str]
    source: StrPath | None
    output: Path | None

    def applied_to(self, model: Model) -> Model:
        name = model.sources[0].name
        if self.source is None:
            metadata = changed(model.metadata, self.values, self.remove, name)
        else:
            metadata = self._from_source(self.source, model.metadata, name)
        warn_of_changes(model, result := replace(model, metadata=metadata))
        return result

    def _from_source(self, source: StrPath, old: Metadata, name: str) -> Metadata:
        """The keys that the user names have the last word."""
        from .convert.chat_settings import read_donor, warn_of_framing, with_settings_of

        if not tokens.texts_of(old):
            cause = "it holds no vocabulary, and so has no use for a chat's settings"
            raise UnsupportedError.of("option-not-applicable", name, cause, "leave out --from")
        donor = read_donor(source, old)
        if self.output:
            check_destination(self.output, donor.files)
        taken = with_settings_of(donor, old)
        new = changed(taken, self.values, [key for key in self.remove if key in taken or key not in old], name)
        warn_of_framing(donor, new)
        return new


@with_warnings
@checked
def edit_model(
    path: StrPath,
    output: StrPath | None = None,
    *,
    set: Mapping[str, object] | None = None,
    set_file: Mapping[str, StrPath] | None = None,
    remove: str | Collection[str] = (),
    from_source: StrPath | None = None,
    dry_run: bool = False,
    progress: Progress | None = None,
) -> Written:
    """Sets and removes metadata, in `output` or else in place. It first undoes any edit that was interrupted.

    A value takes the standard type of its key, or else the type that the key has, or else one that suits it. A key
    written `KEY:TYPE` chooses the type. Where that is not a string, a value may be given as JSON text, and a token's
    id as the token's text. `set_file` sets keys to the text of files. `from_source` is a checkpoint or another GGUF
    with the same vocabulary, whose chat templates, end tokens and sampling settings replace the file's.
    """
    if set_file:
        check_destination(Path(output or path), list(map(Path, set_file.values())))
        set = {**(set or {}), **{key: read_text(Path(file)) for key, file in set_file.items()}}
    edit = _Edit(set or {}, listed(remove), from_source, None if output is None else Path(output))
    source = open_file(path)
    if edit.output:
        new = edit.applied_to(old := _read(source))
        written = _write(plan(copy_of(new), edit.output), new, progress, dry_run=dry_run)
        return replace(written, changes=key_changes(old.metadata, new.metadata))
    if not isinstance(source, FileSource):
        cause = "only a file on this machine can be edited in place"
        raise GGUFSmithError.of("bad-output", source.name, cause, "give an output")
    return replace(_edit_in_place(source, edit, progress, dry_run=dry_run), paths=(Path(path),))


@with_warnings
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
    files = plan(copy_of(model), Path(prefix), max_size=max_size)
    if no_tensor_first_split and files[0].tensors:
        files = plan(copy_of(model), Path(prefix), groups=[[], *([t.name for t in file.tensors] for file in files)])
    if over := [file.layout.size for file in files if file.layout.size > max_size]:
        cause = f"{len(over)} of the shards hold one item that is larger than the limit, up to {max(over):,} bytes"
        warn("shard-too-large", prefix, cause)
    return _write(files, model, progress)


@with_warnings
@checked
def merge_model(first_shard: StrPath, output: StrPath, *, progress: Progress | None = None) -> Written:
    """Joins the shards of a split model, which are found beside the first."""
    if shards.is_shard_name(Path(output).name):
        remedy = "give only the first shard, then a new name"
        raise GGUFSmithError.of("bad-output", output, "the output is named like a shard", remedy)
    model = _read(open_file(first_shard))
    if not whole_number(model.metadata, shards.COUNT):
        raise GGUFSmithError.of(
            "wrong-format", model.sources[0].name, "not a split model, so there is nothing to merge"
        )
    return _write(plan(copy_of(model), Path(output)), model, progress)


def _read(source: Location) -> Model:
    if (model := read_model(source)).format != "gguf":
        cause = f"a {model.format} file has a fixed header, so this works on GGUF only"
        raise UnsupportedError.of("wrong-format", source.name, cause)
    return model


def _write(files: Sequence[PlannedFile], model: Model, progress: Progress | None, *, dry_run: bool = False) -> Written:
    if dry_run:
        for file in files:
            check_destination(file.path, [source.path for source in model.sources if isinstance(source, FileSource)])
    else:
        write_files(files, model.sources, Writers(progress=progress))
    paths, size = tuple(file.path for file in files), sum(file.layout.size for file in files)
    return Written(paths, size, copied=True, written=not dry_run)


def _edit_in_place(source: FileSource, edit: _Edit, progress: Progress | None, *, dry_run: bool) -> Written:
    # A link stays a link, and the file that it names is what changes.
    real = source.path.resolve()
    with nullcontext((source, _read(source))) if dry_run else _locked(source) as (source, old):
        new = edit.applied_to(old)
        if (changes := key_changes(old.metadata, new.metadata)) and _is_in_cache(real):
            warn(
                "cache-changed",
                source.name,
                "this changes a download cache's copy, which is named by its hash and which other programs take for "
                "the published file",
                "use -o to write a file of your own",
            )
        header = refitted_header(read_file(source), new.metadata) if changes else None
        if header and not dry_run:
            journal.replace_header(source, header)
        if header or not changes:
            return Written((real,), source.size, copied=False, changes=changes, written=not dry_run)
    return replace(_rewrite(real, new, progress, dry_run=dry_run), changes=changes)


def _is_in_cache(path: Path) -> bool:
    return path.parent.name == "blobs" and bool(_HASH.fullmatch(path.name))


@contextmanager
def _locked(source: FileSource) -> Iterator[tuple[FileSource, Model]]:
    """The file, with no other edit at work on it and nothing left of one that was interrupted."""
    real = source.path.resolve()
    real.open("r+b").close()
    lock = PendingFile(real)
    try:
        if journal.roll_back(real):
            warn("interrupted-edit", source.name, "an earlier edit was interrupted, and has been undone")
        model = _read(source := FileSource.open(source.name))
        if _drop_header_copy(source, model):
            model = _read(source := FileSource.open(source.name))
        yield source, model
    finally:
        lock.release()


def _drop_header_copy(source: FileSource, model: Model) -> bool:
    """An edit that stopped in its first or last step left the file whole, and only the copy to remove."""
    if not (tensors := shards.tensors_by_file(model)[0].values()):
        return False
    data = range(min(t.offset for t in tensors), max(t.offset + t.nbytes for t in tensors))
    return journal.drop_copy(source, data, spec.alignment_of(model.metadata, source.name))


def _rewrite(path: Path, model: Model, progress: Progress | None, *, dry_run: bool) -> Written:
    """Writes the first file anew, beside itself, and renames it. Further shards hold no metadata to change."""
    is_split = whole_number(model.metadata, shards.COUNT) > 0
    groups = [list(tensors) for tensors in shards.tensors_by_file(model)] if is_split else []
    first = replace(plan(copy_of(model), path, groups=groups)[0], path=path)
    mode = path.stat().st_mode
    written = _write([first], replace(model, sources=()), progress, dry_run=dry_run)
    if not dry_run:
        path.chmod(mode)
    return written
