"""The `tokenizer.*` keys of a GGUF from any producer, validated, with llama.cpp's defaults for those left out."""

from collections.abc import Mapping
from typing import Any

from ...formats.gguf import keys
from ...formats.metadata import Value, plain
from ...quant.errors import FormatError
from .checks import only
from .pre_tokenizers import PRE_TOKENIZERS

_DEFAULTS: dict[str, dict[str, Value]] = {
    "llama": {"unk": 0, "bos": 1, "eos": 2, keys.ADD_BOS: True, keys.ADD_SPACE_PREFIX: True},
    "bert": {"pad": 0, "unk": 100, "bos": 101, "sep": 102, "mask": 103, keys.LOWERCASE: True},
    "t5": {"pad": 0, "eos": 1, "unk": 2, keys.ADD_EOS: True},
}
# Earlier converters gave BERT's CLS token a key of its own.
_CLS_ID = "tokenizer.ggml.cls_token_id"


def bad_key(key: str, cause: str) -> FormatError:
    return FormatError.of("bad-tokenizer", key, cause, "convert the model again, or take the tokenizer from its source")


class GgufTokenizer:
    def __init__(self, metadata: Mapping[str, Value]) -> None:
        self.metadata = metadata
        self.model = self.text(keys.MODEL)
        self.pre = "gemma4" if self.model == "gemma4" else self.text(keys.PRE, "") or "default"
        self.tokens: list[str] = self.array(keys.TOKENS, str)
        self.types: list[int] = self._column(keys.TYPES, keys.NORMAL)
        self.scores: list[float] = self._column(keys.SCORES, 0.0)
        self._defaults = dict(_DEFAULTS.get(self.model, {}))
        if self.model == "gpt2" and self.pre in PRE_TOKENIZERS:
            self._defaults[keys.ADD_BOS] = PRE_TOKENIZERS[self.pre].adds_bos
        if _CLS_ID in metadata:
            self._defaults["bos"] = metadata[_CLS_ID]
        stated = {role: plain(metadata.get(key, self._defaults.get(role, -1))) for role, key in keys.TOKEN_IDS.items()}
        self.roles = {
            role: index for role, index in stated.items() if type(index) is int and 0 <= index < len(self.tokens)
        }
        self._drop_padding()

    def text(self, key: str, default: str | None = None) -> str:
        value = self.metadata.get(key, default)
        if not isinstance(value, str):
            raise bad_key(key, "missing, or not a string")
        _check_unicode(value, key)
        return value

    def array(self, key: str, kind: type) -> list[Any]:
        values = plain(self.metadata.get(key, ""))
        if not isinstance(values, list) or not only(values, kind):
            raise bad_key(key, f"missing, or not an array of {kind.__name__}")
        if kind is str:
            _check_unicode("".join(values), key)
        return list(values)

    def flag(self, key: str) -> bool:
        value = plain(self.metadata.get(key, self._defaults.get(key, False)))
        if not isinstance(value, bool):
            raise bad_key(key, "not true or false")
        return value

    def needed(self, role: str) -> int:
        if role not in self.roles:
            raise bad_key(keys.TOKEN_IDS[role], "missing or out of range, and this tokenizer needs it")
        return self.roles[role]

    def _column(self, key: str, default: float) -> list[Any]:
        if key not in self.metadata:
            return [default] * len(self.tokens)
        values = self.array(key, type(default))
        if len(values) < len(self.tokens):
            raise bad_key(key, f"has {len(values)} entries for {len(self.tokens)} tokens")
        return values[: len(self.tokens)]

    def _drop_padding(self) -> None:
        """Converters fill the embedding's spare rows with [PAD<id>], early ones as user-defined tokens."""
        while self.tokens and self.tokens[-1] == f"[PAD{len(self.tokens) - 1}]":
            if len(self.tokens) - 1 in self.roles.values():
                break
            for column in (self.tokens, self.types, self.scores):
                column.pop()
        if not self.tokens or len(set(self.tokens)) < len(self.tokens):
            raise bad_key(keys.TOKENS, "empty, or holds a token twice")


def _check_unicode(text: str, key: str) -> None:
    try:
        text.encode()
    except UnicodeEncodeError:
        raise bad_key(key, "holds bytes that are not UTF-8, which a tokenizer's files cannot") from None
