"""Applies a user's changes to metadata."""

import difflib
import re
from collections.abc import Collection, Mapping

from ...quant.errors import GGUFSmithError, OptionError
from ..metadata import Metadata
from . import keys, shards, tokens, values

_NUMBER = re.compile(r"\s*-?[0-9]+\s*")


def changed(metadata: Metadata, new: Mapping[str, object], remove: Collection[str], file: str) -> Metadata:
    """A key in `new` may end in `:TYPE`. A key that is set keeps its place in the order.

    A key that holds a token's id also takes the token's text.
    """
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
            remedy = f"did you mean {near[0]}?" if near else "`ggufsmith inspect --metadata` lists the keys"
            raise GGUFSmithError.of("not-found", file, f"there is no key {key!r} to remove", remedy)

    result = {key: value for key, value in metadata.items() if key not in remove}
    architecture = str(new.get("general.architecture", metadata.get("general.architecture", "")))
    # Tokens are looked up last, since the same edit may change the vocabulary.
    for key, type, given in sorted(settings, key=lambda setting: keys.is_token_id(setting[0])):
        if not key:
            raise OptionError.of("bad-option", "", "a key needs a name", "write it as KEY=VALUE")
        is_number = not type or not (type == "string" or type.endswith("[]"))
        if keys.is_token_id(key) and is_number and isinstance(given, str) and not _NUMBER.fullmatch(given):
            given = _token_id(result, key, str(given))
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


def _token_id(metadata: Metadata, key: str, text: str) -> int:
    if (id := tokens.id_of(metadata, text)) is None:
        remedy = tokens.suggestion(metadata, text) or "give the text of one token, or its id"
        raise GGUFSmithError.of("not-found", key, f"the vocabulary has no token {text!r:.80}", remedy)
    return id


def _key_and_type(spelled: str) -> tuple[str, str | None]:
    key, colon, type = spelled.rpartition(":")
    if colon and type.lower().removesuffix("[]") not in values.TYPES:
        raise OptionError.of(
            "bad-option", spelled, f"unknown type {type!r}", f"choose from {', '.join(values.TYPES)}, or add [] to one"
        )
    return (key, type.lower()) if colon else (spelled, None)
