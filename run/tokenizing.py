"""Texts and conversations as tokens, by the tokenizer and the chat template that a model's metadata describes."""

import tempfile
from collections.abc import Mapping
from pathlib import Path

from tokenizers import Encoding, Tokenizer

from ..convert.vocabulary import write_tokenizer
from ..formats.metadata import Value
from ..formats.text import read_json
from .chat import ChatLayout
from .conversations import Conversation


class ModelTokenizer:
    def __init__(self, metadata: Mapping[str, Value]) -> None:
        with tempfile.TemporaryDirectory() as folder:
            write_tokenizer(metadata, Path(folder))
            self._tokenizer = Tokenizer.from_file(str(Path(folder, "tokenizer.json")))
            settings = read_json(Path(folder, "tokenizer_config.json"))
        self._chat = ChatLayout(metadata, {key: text for key, text in settings.items() if key.endswith("_token")})

    @property
    def bos(self) -> int | None:
        """The token that is put before every text, if one is."""
        encoded = self._encode("a", framed=True)
        return encoded.ids[0] if encoded.special_tokens_mask[:1] == [1] else None

    @property
    def closing(self) -> int | None:
        """The token that is put after every text, if one is."""
        encoded = self._encode("a", framed=True)
        return encoded.ids[-1] if encoded.special_tokens_mask[-1:] == [1] else None

    def whole(self, text: str) -> list[int]:
        """With any BOS and EOS around it. Special tokens in it are taken as the plain text that spells them."""
        return list(self._encode(text, framed=True).ids)

    def pair(self, first: str, second: str) -> list[int]:
        return list(self._encode(first, second, framed=True).ids)

    def prompt(self, text: str) -> list[int]:
        """A filled template, which spells all its special tokens itself."""
        return list(self._encode(text, parse_special=True).ids)

    def passage(self, passage: str | Conversation) -> list[int]:
        """As one of many that are joined end to end."""
        if isinstance(passage, str):
            return list(self._encode(passage.rstrip() + "\n\n").ids)
        # JSON can spell half of a surrogate pair, which no tokenizer takes.
        return self.prompt(self._chat.text(passage).encode(errors="replace").decode())

    def decode(self, ids: list[int]) -> str:
        return str(self._tokenizer.decode(ids, skip_special_tokens=False))

    def _encode(
        self, text: str, second: str | None = None, *, framed: bool = False, parse_special: bool = False
    ) -> Encoding:
        self._tokenizer.encode_special_tokens = not parse_special
        return self._tokenizer.encode(text, second, add_special_tokens=framed)
