"""A file's tokens: their texts and types, and the keys that name one by its id."""

import difflib
from collections.abc import Mapping

import numpy as np

from ..metadata import Value, whole_number
from . import keys

# GPT-2's spelling of bytes: those that Latin-1 does not print become the characters from U+0100 on.
_UNPRINTED = (*range(0x21), *range(0x7F, 0xA1), 0xAD)
BYTE_SPELLING = {byte: 0x100 + index for index, byte in enumerate(_UNPRINTED)}

_LONGEST_COMPARED = 100


def texts_of(metadata: Mapping[str, Value]) -> list[str]:
    """By id. There are none in a file without a vocabulary."""
    return tokens if isinstance(tokens := metadata.get(keys.TOKENS), list) else []


def types_of(metadata: Mapping[str, Value]) -> list[int]:
    """One for each token. Where the file states none, llama.cpp takes the token for a normal one."""
    count, stated = len(texts_of(metadata)), metadata.get(keys.TYPES)
    types = stated[:count].tolist() if isinstance(stated, np.ndarray) and stated.dtype.kind in "iu" else []
    return types + [keys.NORMAL] * (count - len(types))


def named_by(metadata: Mapping[str, Value], key: str) -> str | None:
    """The text of the token whose id this key holds, if it holds one."""
    texts, id = texts_of(metadata), whole_number(metadata, key, -1)
    return texts[id] if keys.is_token_id(key) and 0 <= id < len(texts) else None


def id_of(metadata: Mapping[str, Value], text: str) -> int | None:
    """The token that is stored as `text`, or else the one that stands for it, as `Ġthe` and `▁the` do for ` the`."""
    data = text.encode("utf-8", "surrogateescape")
    spellings = [text, text.replace(" ", "▁"), *(f"<0x{byte:02X}>" for byte in data if len(data) == 1)]
    if str(metadata.get(keys.MODEL)) == "gpt2":
        spellings.insert(1, data.decode("latin-1").translate(BYTE_SPELLING))
    texts = texts_of(metadata)
    return next((texts.index(spelling) for spelling in spellings if spelling in texts), None)


def suggestion(metadata: Mapping[str, Value], text: str) -> str:
    """For a text that is no token, the special tokens that it resembles."""
    specials = [
        token
        for token, type in zip(texts_of(metadata), types_of(metadata), strict=True)
        if type in (keys.CONTROL, keys.USER_DEFINED) and len(token) <= _LONGEST_COMPARED
    ]
    near = difflib.get_close_matches(text[:_LONGEST_COMPARED], specials, 3)
    return f"did you mean {' or '.join(map(repr, near))}?" if near else ""
