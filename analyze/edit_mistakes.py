"""Edits that can be carried out as they were typed, but probably were not meant."""

import difflib
import re
from collections.abc import Iterator

import numpy as np

from ..architectures.tokenizers.chat_templates import template_fault
from ..formats.gguf import keys
from ..formats.metadata import Metadata, Value, plain
from ..formats.model import Model
from ..quant.errors import Notice, warn
from .checks import check_header

_INDEXED = re.compile(r"(.+?)(?:\[(-?\d{1,18})\]|\.(\d{1,18}))")
_ITEM = re.compile(r"\.\d+\.")
# Of difflib's ratio. One wrong letter in `general.name` gives 0.92, and `general.notes` 0.8.
_LIKENESS = 0.88


def warn_of_changes(old: Model, new: Model) -> None:
    """Warns of likely mistakes in the new metadata, and of the first error that it brings in."""
    mistakes = list(likely_mistakes(old.metadata, new.metadata))
    for mistake in mistakes:
        warn(mistake.code, mistake.subject, mistake.cause, mistake.remedy)
    if errors := [finding for finding in check_header(new) if finding.severity == "error"]:
        said = " ".join(map(str, mistakes))
        known = {finding.subject for finding in check_header(old) if finding.severity == "error"}
        if added := [finding for finding in errors if finding.subject not in known and finding.cause not in said]:
            more = f" ({len(added) - 1} more: see `ggufsmith check`)" if added[1:] else ""
            warn(added[0].code, added[0].subject, f"the edited file has an error: {added[0].cause}{more}")


def likely_mistakes(old: Metadata, new: Metadata) -> Iterator[Notice]:
    for key in new:
        if key not in old and (advice := _advice_on_key(key, old, str(new.get("general.architecture", "")))):
            yield Notice("bad-metadata", key, "it is added as a new key", advice)
    for key, text in keys.templates(new):
        if text is not old.get(key) and (fault := template_fault(key, text)):
            before = f"it was {_shown(old[key])}" if key in old else "there was none before"
            remedy = f"--set-file {key}=PATH takes a file that holds only the template"
            yield Notice("chat-template", key, f"{fault}; {before}", remedy)


def _advice_on_key(key: str, old: Metadata, architecture: str) -> str:
    if key in keys.standard_keys(architecture) or key.startswith(f"{keys.TEMPLATE}."):
        return ""
    if (found := _INDEXED.fullmatch(key)) and isinstance(array := old.get(found[1]), list | tuple | np.ndarray):
        index = int(found[2] or found[3])
        now = f"still {_shown(array[index])}" if -len(array) <= index < len(array) else "past its end"
        return f"item {index} of {found[1]} is {now}: to change it, set the whole array, as JSON, with --set-file"
    if meant := _key_meant(key, old, architecture):
        return f"did you mean {meant}, which is {_shown(old[meant]) if meant in old else 'not set'}?"
    return ""


def _key_meant(key: str, old: Metadata, architecture: str) -> str | None:
    known = [*old, *keys.standard_keys(architecture)]
    # The prefix may be left out, or be that of another model's instructions.
    if whole := [name for name in known if name.endswith(f".{key}")]:
        return whole[0]
    if (own := f"{architecture}.{key.partition('.')[2]}") in known:
        return own
    # Keys that differ only in a number are items of one list, as general.base_model.0.name is.
    if _ITEM.search(key):
        return None
    return next(iter(difflib.get_close_matches(key.lower(), known, 1, _LIKENESS)), None)


def _shown(value: Value) -> str:
    text = repr(plain(value))
    return text if len(text) <= 60 else text[:57] + "..."
