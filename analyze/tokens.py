"""Looks a token up in a file's vocabulary."""

from dataclasses import dataclass

from ..formats.gguf import keys, tokens
from ..formats.metadata import Metadata, whole_number
from ..quant.errors import GGUFSmithError

_TYPE_NAMES = dict(enumerate(("normal", "unknown", "control", "user-defined", "unused", "byte"), keys.NORMAL))


@dataclass(frozen=True)
class Token:
    id: int
    text: str
    """As the file spells it."""
    type: str
    """One of normal, unknown, control, user-defined, unused, byte and undefined."""
    keys: tuple[str, ...]
    """Those that hold its id, such as `tokenizer.ggml.eos_token_id`."""


def find_tokens(metadata: Metadata, wanted: str | int, file: str) -> tuple[Token, ...]:
    """Digits may be both an id and a token's text, and then find two."""
    texts, types = tokens.texts_of(metadata), tokens.types_of(metadata)
    if not texts:
        raise GGUFSmithError.of("not-found", file, "it holds no vocabulary")
    is_number = not isinstance(wanted, str) or (wanted.isascii() and wanted.isdecimal() and len(wanted) < 20)
    candidates = int(wanted) if is_number else None, tokens.id_of(metadata, wanted) if isinstance(wanted, str) else None
    if not (ids := [id for id in dict.fromkeys(candidates) if id is not None and 0 <= id < len(texts)]):
        remedy = f"its ids run from 0 to {len(texts) - 1}" if is_number else tokens.suggestion(metadata, str(wanted))
        raise GGUFSmithError.of("not-found", file, f"it has no token {wanted!r:.80}", remedy)
    named = {key: whole_number(metadata, key, -1) for key in filter(keys.is_token_id, metadata)}
    return tuple(
        Token(id, texts[id], _TYPE_NAMES.get(types[id], "undefined"), tuple(key for key in named if named[key] == id))
        for id in ids
    )
