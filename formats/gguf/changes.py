"""Applies a user's changes to metadata."""

import difflib
from collections.abc import Collection, Mapping

from ...quant.errors import GGUFSmithError, OptionError
from ..metadata import Metadata
from . import keys, shards, values


def changed(metadata: Metadata, new: Mapping[str, object], remove: Collection[str], file: str) -> Metadata:
    """A key in `new` may end in `:TYPE`. A key that is set keeps its place in the order."""
    settings = [(*_key_and_type(spelled), given) for spelled, given in new.items()]
    named = [*(key for key, _, _ in settings), *dict.fromkeys(remove)]
    for key in named:
        if key in shards.LAYOUT_KEYS:
            raise OptionError.of(
                "bad-option",
                key,
                "this key describes how the model is split or padded, and cannot be edited",
                "use `ggufsmith split` or `ggufsmith merge`",
            )
        if named.count(key) > 1:
            raise OptionError.of("conflicting-options", key, "this key is changed more than once", "name it only once")
    for key in remove:
        if key not in metadata:
            near = difflib.get_close_matches(key, metadata, 1)
            remedy = f"did you mean {near[0]}?" if near else "`ggufsmith inspect` lists the keys"
            raise GGUFSmithError.of("not-found", file, f"there is no key {key!r} to remove", remedy)

    result = {key: value for key, value in metadata.items() if key not in remove}
    architecture = str(new.get("general.architecture", metadata.get("general.architecture", "")))
    for key, type, given in settings:
        if not key:
            raise OptionError.of("bad-option", "", "a key needs a name", "write it as KEY=VALUE")
        present = values.type_of(metadata[key]) if key in metadata else None
        result[key] = values.convert(key, given, type or keys.standard_type(key, architecture) or present)
        if not (values.is_utf8(key) and values.is_utf8(result[key])):
            raise OptionError.of(
                "bad-metadata",
                key,
                "GGUF's text is UTF-8, and this is not",
                "check the terminal's or script's encoding",
            )
    return result


def _key_and_type(spelled: str) -> tuple[str, str | None]:
    key, colon, type = spelled.rpartition(":")
    if colon and type.lower().removesuffix("[]") not in values.TYPES:
        raise OptionError.of(
            "bad-option", spelled, f"unknown type {type!r}", f"choose from {', '.join(values.TYPES)}, or add [] to one"
        )
    return (key, type.lower()) if colon else (spelled, None)
