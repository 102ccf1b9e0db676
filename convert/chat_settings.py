"""A model's chat templates, end tokens and sampling settings, taken from its checkpoint or from another GGUF."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import NamedTuple

import numpy as np

from ..architectures.tokenizers.chat_templates import OTHER_TASKS
from ..formats import weight_files
from ..formats.checkpoint import Checkpoint
from ..formats.gguf import keys, tokens
from ..formats.gguf.values import text_of
from ..formats.locations import StrPath
from ..formats.metadata import Metadata
from ..formats.sources import FileSource
from ..quant.errors import FormatError, GGUFSmithError, collecting_warnings, ignoring_warnings, warn
from . import generation
from .families.rwkv import vocabulary as rwkv_vocabulary
from .family import text_config
from .mapping import wrappers
from .source import Source, TokenizerChoice
from .vocabulary import read_vocabulary
from .vocabulary.checks import some
from .vocabulary.table import MAX_TOKENS, SPACE

_ENDS = tuple(keys.TOKEN_IDS[role] for role in ("eos", "eot", "eom"))
_SETTINGS_FILES = ("config.json", "tokenizer.json", "tokenizer_config.json", generation.FILENAME)
_RELEVANT_WARNINGS = ("chat-template", "special-token", "bad-config")
# Converters differ in how they spell and mark a few tokens, such as those that pad a vocabulary.
_MOST_FOREIGN = 0.01
_OWN_SOURCE = "give the checkpoint that the file was made from, or another GGUF of it"


class Donor(NamedTuple):
    name: str
    metadata: Metadata
    files: list[Path]
    """Those of this machine, which no output may replace."""


def read_donor(location: StrPath, recipient: Metadata) -> Donor:
    """Reads a GGUF's header or a checkpoint's small files, and no weights."""
    if (source := Source(location)).is_model_file():
        model = source.read_file()
        local = [shard.path for shard in model.sources if isinstance(shard, FileSource)]
        return Donor(model.sources[0].name, model.metadata, local)
    path = Path(location)
    if path.is_file() and path.name not in _SETTINGS_FILES and path.suffix not in weight_files.SUFFIXES:
        remedy = f"for a lone template, use --set-file {keys.TEMPLATE}=PATH"
        raise FormatError.of("wrong-format", path, "neither a GGUF nor a checkpoint", remedy)
    checkpoint = Checkpoint.open(location)
    with _relevant_notices():
        metadata = _converted_keys(checkpoint, recipient)
    files = [path for path in checkpoint.folder.iterdir() if path.suffix != ".gguf" and path.is_file()]
    return Donor(checkpoint.repository.name, metadata, files)


def with_settings_of(donor: Donor, metadata: Metadata) -> Metadata:
    """The donor's settings replace the file's as a whole: one that the donor lacks is removed."""
    _require_same_vocabulary(donor, metadata)
    templates, ends = _templates(donor, metadata), _end_tokens(donor, metadata)
    taken = templates | ends | {key: value for key, value in donor.metadata.items() if key.startswith(keys.SAMPLING)}
    stale = {key for key in metadata if key.startswith(keys.SAMPLING)} | set(_ENDS if ends else ())
    stale |= {keys.TEMPLATE_NAMES, *dict(keys.templates(metadata))} if templates else set()
    kept = {key: value for key, value in metadata.items() if key in taken or key not in stale}
    return kept | taken | _token_types(donor, metadata)


def warn_of_framing(donor: Donor, metadata: Metadata) -> None:
    """These keys are not taken, since they change how all text is tokenized and not only a chat."""
    for key in (keys.TOKEN_IDS["bos"], keys.ADD_BOS, keys.ADD_EOS):
        theirs, ours = (tokens.named_by(side, key) or side.get(key) for side in (donor.metadata, metadata))
        if type(theirs) in (str, bool) and type(ours) is type(theirs) and ours != theirs:
            cause = f"it is {ours!r:.60} in the file and {theirs!r:.60} in the source, and is not taken"
            warn("special-token", key, cause, "to take it too, give it with --set")


def _converted_keys(checkpoint: Checkpoint, recipient: Metadata) -> Metadata:
    """The tokenizer's keys and the sampling keys, as `convert` would write them. An adapter has no config."""
    folder = checkpoint.folder
    raw = checkpoint.config if (folder / "config.json").exists() else {}
    config, size = text_config(raw), len(tokens.texts_of(recipient))
    if type(rows := config.get("vocab_size")) is int and size < rows <= MAX_TOKENS:
        size = rows
    if text_of(recipient, keys.MODEL) == "rwkv":
        vocabulary = rwkv_vocabulary.read(TokenizerChoice(), folder, size, config)
    else:
        try:
            vocabulary = read_vocabulary(folder, size=size, config=config)
        except GGUFSmithError as error:
            if error.notice.code != "unknown-pre-tokenizer":
                raise
            # How text is split is not taken, so any rule will do.
            vocabulary = read_vocabulary(folder, size=size, config=config, pre="gpt-2")
    architecture = {"general.architecture": text_of(recipient, "general.architecture")}
    return wrappers.revised(raw, architecture | vocabulary) | generation.sampling_keys(folder)


@contextmanager
def _relevant_notices() -> Iterator[None]:
    """Much of what a tokenizer's reader has to say is about converting it, and about options that only that has."""
    try:
        with ignoring_warnings(), collecting_warnings() as given:
            yield
    except GGUFSmithError as error:
        if "--tokenizer" not in (notice := error.notice).remedy:
            raise
        raise type(error).of(notice.code, notice.subject, notice.cause, _OWN_SOURCE) from None
    for notice in given:
        if notice.code in _RELEVANT_WARNINGS:
            warn(notice.code, notice.subject, notice.cause, notice.remedy)


def _require_same_vocabulary(donor: Donor, metadata: Metadata) -> None:
    """By the text of its ordinary tokens. Makers add and rename special ones when they mend a model."""
    for lacker, own, other in (("it", metadata, donor.metadata), ("the file", donor.metadata, metadata)):
        # Some converters take BERT's thousand `[unused0]` for words, and mark their start.
        ordinary, known = _of_types(own, keys.NORMAL), {text.removeprefix(SPACE) for text in tokens.texts_of(other)}
        foreign = [text for text in ordinary if text.removeprefix(SPACE) not in known]
        if len(foreign) > _MOST_FOREIGN * len(ordinary):
            cause = f"its vocabulary is not the file's: {lacker} lacks {some(foreign)}"
            raise FormatError.of("wrong-base", donor.name, cause, _OWN_SOURCE)


def _templates(donor: Donor, metadata: Metadata) -> Metadata:
    if not (given := dict(keys.templates(donor.metadata))):
        if keys.templates(metadata):
            warn("chat-template", donor.name, "it has no chat template, so the file keeps its own")
        return {}
    # A reranker's prompt, for one, is a converter's work and may be in no checkpoint.
    templates = {key: text for key, text in keys.templates(metadata) if key in OTHER_TASKS} | given
    names = [key.removeprefix(f"{keys.TEMPLATE}.") for key in templates if key != keys.TEMPLATE]
    return {**templates, **({keys.TEMPLATE_NAMES: names} if names else {})}


def _end_tokens(donor: Donor, metadata: Metadata) -> Metadata:
    named = {key: text for key in _ENDS if (text := tokens.named_by(donor.metadata, key)) is not None}
    return dict(zip(named, _ids(list(named.values()), donor, metadata, "ends generation with"), strict=True))


def _token_types(donor: Donor, metadata: Metadata) -> Metadata:
    """llama.cpp would cut a template's special token into pieces, if the file has it for an ordinary one."""
    templates = "\n".join(text for _, text in keys.templates(donor.metadata))
    ends = {tokens.named_by(donor.metadata, key) for key in _ENDS}
    specials = _of_types(donor.metadata, keys.CONTROL, keys.USER_DEFINED)
    used = [text for text in specials if text.strip() and (text in ends or text in templates)]
    types, ids = tokens.types_of(metadata), _ids(used, donor, metadata, "has a chat template that writes")
    mended = {id: specials[text] for id, text in zip(ids, used, strict=True) if types[id] in (keys.NORMAL, keys.UNUSED)}
    return {keys.TYPES: np.array([mended.get(id, type) for id, type in enumerate(types)], np.int32)} if mended else {}


def _ids(texts: list[str], donor: Donor, metadata: Metadata, use: str) -> list[int]:
    ids = {text: id for id, text in enumerate(tokens.texts_of(metadata))}
    if lacking := [text for text in dict.fromkeys(texts) if text not in ids]:
        cause = f"it {use} {some(lacking)}, which the file's vocabulary lacks"
        raise FormatError.of("wrong-base", donor.name, cause, f"{_OWN_SOURCE}; if this is it, convert it again")
    return [ids[text] for text in texts]


def _of_types(metadata: Metadata, *wanted: int) -> dict[str, int]:
    pairs = zip(tokens.texts_of(metadata), tokens.types_of(metadata), strict=True)
    return {text: type for text, type in pairs if type in wanted}
