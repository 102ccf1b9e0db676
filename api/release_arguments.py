"""From the arguments of `release_model` to what it is to do, and back to a command that makes the same files."""

import os
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from .arguments import Size, listed, size_in_bytes
from .convert.loading import Loaded, load_checkpoint
from .convert.source import Source, TokenizerChoice
from .formats.hub_names import HubName
from .formats.locations import StrPath
from .formats.sources import shown_name
from .job_arguments import calibration_of, divided, metadata_of
from .jobs import Calibration
from .publish.front_matter import origin
from .publish.ladder import LADDER
from .publish.record import Artifact
from .quant.errors import GGUFSmithError, OptionError, TransferError, UnsupportedError, warn
from .recipes.mixes import parse_mix
from .recipes.recipe import Recipe
from .release_importance import Importance
from .release_judging import INSTALL_TORCH
from .release_making import Maker
from .run.request import lacking_libraries
from .write.destination import Destination
from .write.pipeline import Writers

# The largest file that huggingface_hub downloads from the Hub by plain HTTP.
HUB_FILE_LIMIT = 50 * 10**9
_FILE_OPTIONS = "tokenizer", "lora", "base", "calibrate", "text"
_PLAIN_OPTIONS = "as_family", "pre_tokenizer", "effort", "chunks", "context", "quantized_by", "split_max_size"


@dataclass(frozen=True)
class Order:
    source: Source
    maker: Maker
    types: tuple[str, ...]
    """Empty for the default ladder."""
    importance: Importance | None
    lacks_calibration: bool
    """Whether it was asked for, and cannot be done."""
    verifies: bool
    repository: str | None
    public: bool
    max_disk: int | None
    dry_run: bool


def order_of(
    *,
    output: StrPath,
    type: str | int | Sequence[str | int] | None,
    imatrix: StrPath | None,
    no_imatrix: bool,
    no_verify: bool,
    split_max_size: Size | None,
    upload: str | None,
    public: bool,
    max_disk: Size | None,
    dry_run: bool,
    **others: Any,
) -> Order:
    """Every option is judged before the source is opened, which may download it."""
    _require_consistent(upload, {"--public": public, "--max-disk": max_disk is not None})
    if no_imatrix and imatrix is not None:
        raise OptionError.of("conflicting-options", "--no-imatrix", "--imatrix is given too", "leave out one of them")
    types = tuple(dict.fromkeys(parse_mix(name).name for name in listed(type)))
    limit = None if max_disk is None else size_in_bytes(max_disk)
    shard_size = size_in_bytes(split_max_size or HUB_FILE_LIMIT)
    destination = Destination(Path(output), shard_size=shard_size, shards_always=False)
    writers = Writers(others["threads"], others["progress"], others["executor"])
    keys = metadata_of(others["override_kv"], others["quantized_by"])
    recipe = Recipe(search=others["search"], allow_requantize=True, metadata=keys)
    calibrates = bool(listed(others["calibrate"]))
    if lacks_calibration := calibrates and bool(lacking := lacking_libraries()):
        warn(
            "left-out",
            "--calibrate",
            f"nothing is calibrated, as that needs {' and '.join(lacking)} or later",
            INSTALL_TORCH,
        )
    if others["effort"] and not calibrates:
        raise OptionError.of("conflicting-options", "--effort", "it is for --calibrate", "add that, or leave it out")
    asked = calibration_of(recipe, **others) if calibrates and not lacks_calibration else None

    source, loaded = _opened(_source_of(dry_run=dry_run, **others))
    _require_apart(source, loaded, destination.folder, upload)
    recipes = divided(recipe, source.components, None)
    is_alone = not (loaded.original or source.lora or source.base)
    is_pinned = is_alone and bool(origin(loaded.model.metadata).revision)
    maker = Maker(loaded, *recipes, destination, writers, asked and Calibration(loaded, *asked), is_pinned)
    importance = Importance(maker, imatrix, others["chunks"], others["context"], others["device"])
    has_importance = imatrix is not None or not (no_imatrix or calibrates)
    return Order(
        source,
        maker,
        types,
        importance if has_importance else None,
        lacks_calibration=lacks_calibration,
        verifies=not no_verify,
        repository=upload,
        public=public,
        max_disk=limit,
        dry_run=dry_run,
    )


def _require_consistent(upload: str | None, dependents: Mapping[str, bool]) -> None:
    if upload is None:
        if flag := next(filter(dependents.get, dependents), None):
            raise OptionError.of("conflicting-options", flag, "it is for --upload", "add that, or leave it out")
    elif (address := HubName.parse(upload)) is None or address.repository != upload:
        raise OptionError.of(
            "bad-option", "--upload", f"{upload!r:.80} is not a repository's name, such as owner/model"
        )


def _source_of(
    *,
    source: StrPath,
    tokenizer: StrPath | None,
    pre_tokenizer: str | None,
    lora: StrPath | None,
    base: StrPath | None,
    mtp: bool,
    stream: bool,
    as_family: str | None,
    dry_run: bool,
    **_: object,
) -> Source:
    choice = TokenizerChoice(None if tokenizer is None else Path(tokenizer), pre_tokenizer)
    return Source(source, "gguf", choice, lora, base, mtp=mtp, stream=stream or dry_run, family=as_family)


def _opened(source: Source) -> tuple[Source, Loaded]:
    """With every component that can be converted."""
    if not source.is_model_file():
        whole = replace(source, components=("text", "projector"))
        try:
            return whole, load_checkpoint(whole)
        except TransferError:
            raise
        except GGUFSmithError as error:
            refusal = error.notice
    loaded = load_checkpoint(source)
    if loaded.model.metadata.get("general.type", "model") != "model":
        cause = f"this is no whole model, but its {loaded.model.metadata['general.type']}"
        raise UnsupportedError.of("wrong-format", source.location, cause, "give the model, and an adapter with --lora")
    if not source.is_model_file() and refusal.code != "option-not-applicable":
        warn("left-out", refusal.subject, f"the release has no projector: {refusal.cause}")
    return source, loaded


def _require_apart(source: Source, loaded: Loaded, folder: Path, upload: str | None) -> None:
    """The source has a README.md of its own."""
    if folder.is_dir() and loaded.checkpoint.folder.is_dir() and folder.samefile(loaded.checkpoint.folder):
        raise GGUFSmithError.of("bad-output", folder, "this is the source's own folder", "name another")
    if folder.exists() and not folder.is_dir():
        raise GGUFSmithError.of("bad-output", folder, "a release is a folder, and this is a file", "name another")
    addresses = filter(None, map(_hub_address, filter(None, (source.location, source.lora, source.base))))
    homes = origin(loaded.model.metadata).repository, *(address.repository for address in addresses)
    if upload and upload.lower() in map(str.lower, homes):
        cause = "this is the source's own repository, whose model card would be replaced"
        raise GGUFSmithError.of("bad-output", upload, cause, f"name another, such as {upload}-GGUF")


def command_of(maker: Maker, artifacts: Sequence[Artifact], arguments: Mapping[str, Any]) -> tuple[str, ...]:
    """It says what was done, which for want of torch may be less than was asked."""
    words = ["ggufsmith", "release", _source_name(maker, arguments["source"]), "-o", "release"]
    types = [artifact.type for artifact in artifacts if artifact.kind == "model"]
    words += [word for type in types for word in ("-t", type)] if set(types) != set(LADDER) else []
    if maker.matrix:
        words += ["--imatrix", maker.matrix.name]
    elif not maker.calibration:
        words += ["--no-imatrix"]
    unused = () if maker.calibration else ("calibrate", "effort", "chunks", "context")
    return (*words, *_option_words({name: value for name, value in arguments.items() if name not in unused}))


def _option_words(arguments: Mapping[str, Any]) -> Iterator[str]:
    for name in (*_FILE_OPTIONS, *_PLAIN_OPTIONS):
        for value in listed(arguments.get(name)):
            yield "--as" if name == "as_family" else f"--{name.replace('_', '-')}"
            yield _public_name(value) if name in _FILE_OPTIONS else str(value)
    for key, value in (arguments["override_kv"] or {}).items():
        if isinstance(value, bool | int | float | str):
            yield from (
                "--override-kv",
                f"{key}={type(value).__name__}:{str(value).lower() if isinstance(value, bool) else value}",
            )
    yield from ["--mtp"] * arguments["mtp"]
    yield from ["--search", arguments["search"]] * (arguments["search"] != "fast")


def _source_name(maker: Maker, location: StrPath) -> str:
    if maker.is_pinned and (address := _hub_address(location)):
        return str(address._replace(revision=origin(maker.loaded.model.metadata).revision))
    return _public_name(location)


def _public_name(location: StrPath) -> str:
    """With no folder of this machine, and no password or signature of a link."""
    if not (path := Path(location)).exists():
        return shown_name(str(location))
    return str(HubName.of_cached(path.absolute()) or Path(os.path.normpath(path.absolute())).name)


def _hub_address(location: StrPath) -> HubName | None:
    return HubName.of_cached(Path(location).absolute()) if Path(location).exists() else HubName.parse(str(location))
