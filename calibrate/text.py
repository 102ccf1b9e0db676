"""Cuts a text file into chunks of tokens, as llama-imatrix and llama-perplexity do."""

import tempfile
from dataclasses import dataclass
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from ..formats.metadata import whole_number
from ..formats.model import Model
from ..formats.sources import FileSource
from ..formats.text import read_text
from ..quant.errors import FormatError, OptionError, warn

CHUNKS = 32
CONTEXT = 512
MIN_CONTEXT = 8


@dataclass(frozen=True)
class Text:
    """At most `chunks` runs of `context` tokens, from the start of a file."""

    file: FileSource
    chunks: int = CHUNKS
    context: int = CONTEXT

    def __post_init__(self) -> None:
        if self.chunks < 1 or self.context < MIN_CONTEXT:
            raise OptionError(f"--chunks must be at least 1, and --context at least {MIN_CONTEXT}")

    def tokens(self, model: Model) -> NDArray[np.int64]:
        """(chunks, context), by the tokenizer that the model's metadata describes."""
        longest = whole_number(model.metadata, f"{model.architecture}.context_length", self.context)
        if self.context > longest:
            raise OptionError(f"the model takes {longest} tokens at most; pass --context {longest} or less")
        ids, adds_bos = self._first_ids(model)
        count = min(self.chunks, len(ids) // self.context)
        if not count:
            raise FormatError(
                f"{self.file.name}: {len(ids)} tokens do not fill one chunk of {self.context}; "
                "give a longer text, or a smaller --context"
            )
        if count < self.chunks:
            warn(f"{self.file.name}: the text fills only {count} of {self.chunks} chunks of {self.context} tokens")
        tokens = np.array(ids[: count * self.context], np.int64).reshape(count, self.context)
        if adds_bos:
            tokens[:, 0] = ids[0]
        return tokens

    def _first_ids(self, model: Model) -> tuple[list[int], bool]:
        """And whether the first of them is a start token."""
        from tokenizers import Tokenizer

        from ..convert.vocabulary import write_tokenizer

        with tempfile.TemporaryDirectory() as folder:
            write_tokenizer(model.metadata, Path(folder))
            tokenizer = Tokenizer.from_file(str(Path(folder, "tokenizer.json")))
        tokenizer.encode_special_tokens = True  # as the plain text that spells them
        text = read_text(Path(self.file.name))
        # Only the start is tokenized, with a chunk to spare, since the cut may change the tokens just before it.
        wanted = length = (self.chunks + 1) * self.context
        while True:
            length *= 4
            encoded = tokenizer.encode(text[:length])
            if len(encoded) >= wanted or length >= len(text):
                return encoded.ids, encoded.special_tokens_mask[:1] == [1]
