"""The token table that each kind of tokenizer is read into, padded or cut to the embedding's size."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from ...formats.gguf import keys
from ...formats.metadata import Value
from ...quant.errors import UnsupportedError, warn
from .checks import damaged, only, some

SPACE = "▁"
LOWEST_SCORE = -1e9
MAX_TOKENS = 1 << 22


class AddedToken(NamedTuple):
    """A token that is cut out of the text before the rest is split."""

    text: str
    special: bool = False
    normalized: bool = False
    strips_spaces: bool = False
    single_word: bool = False


class PostProcessor(NamedTuple):
    """The special token ids that the tokenizer puts around a text, and between the two texts of a pair."""

    before: tuple[int, ...] = ()
    after: tuple[int, ...] = ()
    between: tuple[int, ...] = ()


@dataclass
class Vocabulary:
    path: Path
    model: str
    tokens: list[str]  # by id; empty where no token has that id
    types: dict[int, int] = field(default_factory=dict)  # of the tokens that are not NORMAL
    scores: NDArray[np.float32] | None = None
    added: dict[int, AddedToken] = field(default_factory=dict)
    roles: dict[str, int] = field(default_factory=dict)  # special token ids, where tokenizer_config.json names none
    post_processor: PostProcessor | None = None
    extra: dict[str, Value] = field(default_factory=dict)  # keys of this kind of tokenizer alone


def by_id(ids: Mapping[str, int], path: Path) -> list[str]:
    if not ids or not only(ids.values(), int) or min(ids.values()) < 0 or max(ids.values()) >= MAX_TOKENS:
        raise damaged(path, f"the vocabulary must give each token an id from 0 to {MAX_TOKENS - 1}")
    try:
        "".join(ids).encode()
    except UnicodeEncodeError:
        raise damaged(path, "a token holds half of a surrogate pair") from None
    tokens = [""] * (max(ids.values()) + 1)
    for token, index in ids.items():
        if tokens[index]:
            raise damaged(path, f"{tokens[index]!r} and {token!r} have the same id, {index}")
        tokens[index] = token
    return tokens


def fit(vocabulary: Vocabulary, size: int) -> None:
    """Places the added tokens, and leaves exactly one token for each row of the embedding."""
    tokens, added = vocabulary.tokens, vocabulary.added
    if any(tokens[index] and index not in added for index in range(size, len(tokens))):
        count = max(len(tokens), max(added, default=0) + 1)
        raise UnsupportedError.of(
            "bad-tokenizer",
            vocabulary.path,
            f"the tokenizer has {count} tokens, but the embedding has {size} rows",
            "give the model's own tokenizer with --tokenizer",
        )
    if dropped := [added.pop(index).text for index in sorted(added) if index >= size]:
        warn(
            "left-out",
            vocabulary.path,
            f"the embedding's {size} rows end before the added {some(dropped)}, now left out",
            "if the model should use them, call resize_token_embeddings and save it again",
        )
    tokens[size:] = []
    tokens += [""] * (size - len(tokens))
    for index, token in added.items():
        tokens[index] = token.text
        if vocabulary.types.get(index) not in (keys.UNKNOWN, keys.BYTE):
            vocabulary.types[index] = keys.CONTROL if token.special else keys.USER_DEFINED
    if vocabulary.scores is not None:
        padding = np.full(max(size - len(vocabulary.scores), 0), LOWEST_SCORE, np.float32)
        vocabulary.scores = np.concatenate([vocabulary.scores[:size], padding])
    _fill_unused(vocabulary)


def _fill_unused(vocabulary: Vocabulary) -> None:
    """llama.cpp needs distinct texts. Of two equal ones the source only ever gives the later."""
    tokens = vocabulary.tokens
    last = dict(zip(tokens, range(len(tokens)), strict=True))
    if len(last) == len(tokens) and "" not in last:
        return
    for index, token in enumerate(tokens):
        if not token or last[token] != index:
            name = f"[PAD{index}]"
            while name in last:
                name += "_"
            tokens[index] = name
            vocabulary.types[index] = keys.UNUSED
            if vocabulary.scores is not None:
                vocabulary.scores[index] = LOWEST_SCORE


def table_keys(vocabulary: Vocabulary) -> dict[str, Value]:
    size = len(vocabulary.tokens)
    types = np.full(size, keys.NORMAL, np.int32)
    for index, kind in vocabulary.types.items():
        if index < size:
            types[index] = kind
    metadata: dict[str, Value] = {
        keys.MODEL: vocabulary.model,
        keys.PRE: "default",
        keys.TOKENS: vocabulary.tokens,
        keys.TYPES: types,
    }
    if vocabulary.scores is not None:
        metadata[keys.SCORES] = vocabulary.scores
    return metadata | vocabulary.extra
