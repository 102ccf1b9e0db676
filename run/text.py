"""Cuts text files into chunks of tokens, as llama-imatrix and llama-perplexity do."""

import tempfile
from dataclasses import dataclass
from itertools import zip_longest
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np
from numpy.typing import NDArray

from ..formats.metadata import whole_number
from ..formats.model import Model
from ..formats.sources import FileSource
from ..formats.text import read_text
from ..quant.errors import FormatError, OptionError, warn

if TYPE_CHECKING:
    from tokenizers import Tokenizer

CHUNKS = 32
CONTEXT = 512
MIN_CONTEXT = 8


@dataclass(frozen=True)
class Text:
    """At most `chunks` sequences of `context` tokens, from the start of each file. The files take turns."""

    files: tuple[FileSource, ...]
    chunks: int = CHUNKS
    context: int = CONTEXT

    def __post_init__(self) -> None:
        if not self.files:
            raise OptionError.of("bad-option", "", "there is no text", "give at least one text file")
        if self.chunks < len(self.files) or self.context < MIN_CONTEXT:
            cause = f"--chunks must be at least 1 for each text, and --context at least {MIN_CONTEXT}"
            raise OptionError.of("bad-option", "", cause)

    @property
    def filenames(self) -> list[str]:
        return [file.filename for file in self.files]

    def tokens(self, model: Model) -> NDArray[np.int64]:
        """(chunks, context), by the tokenizer that the model's metadata describes."""
        longest = whole_number(model.metadata, f"{model.architecture}.context_length", self.context)
        if self.context > longest:
            cause = f"the model takes {longest} tokens at most"
            raise OptionError.of("bad-option", "--context", cause, f"pass --context {longest} or less")
        tokenizer = _tokenizer_of(model)
        turns = zip_longest(*(self._chunks_of(file, tokenizer) for file in self.files))
        chunks = [chunk for turn in turns for chunk in turn if chunk is not None][: self.chunks]
        if len(chunks) < self.chunks:
            cause = f"the text fills only {len(chunks)} of {self.chunks} chunks of {self.context} tokens"
            warn("bad-text", ", ".join(file.name for file in self.files), cause)
        return np.stack(chunks)

    def _chunks_of(self, file: FileSource, tokenizer: "Tokenizer") -> NDArray[np.int64]:
        text = read_text(Path(file.name))
        # Only the start is tokenized, with a chunk to spare, since the cut may change the tokens just before it.
        wanted = (self.chunks + 1) * self.context
        length = 4 * wanted
        while len(encoded := tokenizer.encode(text[:length])) < wanted and length < len(text):
            length *= 4
        if not (count := min(self.chunks, len(encoded) // self.context)):
            cause = f"{len(encoded)} tokens do not fill one chunk of {self.context}"
            raise FormatError.of("bad-text", file.name, cause, "give a longer text, or a smaller --context")
        chunks = np.array(encoded.ids[: count * self.context], np.int64).reshape(count, self.context)
        if encoded.special_tokens_mask[0]:  # a BOS token, with which every chunk then starts
            chunks[:, 0] = chunks[0, 0]
        return chunks


def _tokenizer_of(model: Model) -> "Tokenizer":
    from tokenizers import Tokenizer

    from ..convert.vocabulary import write_tokenizer

    with tempfile.TemporaryDirectory() as folder:
        write_tokenizer(model.metadata, Path(folder))
        tokenizer = Tokenizer.from_file(str(Path(folder, "tokenizer.json")))
    tokenizer.encode_special_tokens = True  # as the plain text that spells them
    return tokenizer
