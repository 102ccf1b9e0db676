"""Cuts texts into chunks of tokens, as llama-imatrix and llama-perplexity do."""

from collections.abc import Mapping, Sized
from dataclasses import dataclass, replace
from itertools import zip_longest
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np
from numpy.typing import NDArray

from ..formats.metadata import whole_number
from ..formats.model import Model
from ..formats.sources import FileSource
from ..formats.text import read_start
from ..quant.errors import FormatError, OptionError, warn
from .built_in import BuiltInText
from .conversations import holds_conversations, read_conversations

if TYPE_CHECKING:
    from .tokenizing import ModelTokenizer

CHUNKS = 32
CONTEXT = 512
MIN_CONTEXT = 8
# How much of a file is read. Records may be long, and hold far more than their messages.
_SPARE_BYTES, _BYTES_PER_TOKEN = 32 << 20, 64


@dataclass(frozen=True)
class Text:
    """At most `chunks` sequences of `context` tokens, from the start of each source. The sources take turns."""

    sources: tuple[FileSource | BuiltInText, ...]
    chunks: int = CHUNKS
    context: int = CONTEXT
    shortens: bool = False
    """Whether `context` is only a default, which gives way to a model that takes fewer tokens."""

    def __post_init__(self) -> None:
        if not self.sources:
            raise OptionError.of("bad-option", "", "there is no text", "give at least one text file, or auto")
        if self.chunks < len(self.sources) or self.context < MIN_CONTEXT:
            cause = f"--chunks must be at least 1 for each text, and --context at least {MIN_CONTEXT}"
            raise OptionError.of("bad-option", "", cause)

    @property
    def files(self) -> tuple[FileSource, ...]:
        return tuple(source for source in self.sources if isinstance(source, FileSource))

    @property
    def filenames(self) -> list[str]:
        """What an output records of each source."""
        return [source.filename if isinstance(source, FileSource) else source.name for source in self.sources]

    def tokens(self, model: Model, *, closed: bool = False) -> NDArray[np.int64]:
        """(chunks, context), by the tokenizer that the model's metadata describes.

        If they are `closed`, each ends as a whole text does, such as in [SEP].
        """
        from .tokenizing import ModelTokenizer  # with the tokenizer libraries, which are slow to import

        longest = whole_number(model.metadata, f"{model.architecture}.context_length", self.context)
        if self.shortens and MIN_CONTEXT <= longest < self.context:
            return replace(self, context=longest).tokens(model, closed=closed)
        if self.context > longest:
            cause = f"the model takes {longest} tokens at most"
            raise OptionError.of("bad-option", "--context", cause, f"pass --context {longest} or less")
        tokenizer = ModelTokenizer(model.metadata)
        cut: dict[FileSource | BuiltInText, NDArray[np.int64]] = {}
        for file in self.files:
            cut[file] = self._cut(file, self._read(file, tokenizer), tokenizer)
        for source in self.sources:
            if isinstance(source, BuiltInText):  # it is mixed for just the chunks that fall to it
                wanted = self._built_in_turns(cut) * self.context
                cut[source] = self._cut(source, source.tokens(tokenizer.passage, wanted), tokenizer)
        turns = zip_longest(*(cut[source] for source in self.sources))
        chunks = [chunk for turn in turns for chunk in turn if chunk is not None][: self.chunks]
        if len(chunks) < self.chunks:
            cause = f"the text fills only {len(chunks)} of {self.chunks} chunks of {self.context} tokens"
            warn("bad-text", ", ".join(source.name for source in self.sources), cause)
        tokens = np.stack(chunks)
        if closed and (closing := tokenizer.closing) is not None:
            tokens[:, -1] = closing
        return tokens

    def _built_in_turns(self, cut: Mapping[FileSource | BuiltInText, Sized]) -> int:
        """An equal share, rounded up, and the turns for which the files are too short."""
        left, sharing = self.chunks, len(self.sources)
        for length in sorted(len(cut[file]) for file in self.files):
            if length * sharing < left:
                left, sharing = left - length, sharing - 1
        return -(-left // sharing)

    def _read(self, file: FileSource, tokenizer: "ModelTokenizer") -> list[int]:
        """Only the start is tokenized, with a chunk to spare, since the cut may change the tokens just before it."""
        path, wanted = Path(file.name), (self.chunks + 1) * self.context
        text = read_start(path, _SPARE_BYTES + min(file.size, _BYTES_PER_TOKEN * wanted))
        if holds_conversations(path, text):
            ids: list[int] = []
            for conversation in read_conversations(path, text):
                ids += tokenizer.passage(conversation)
                if len(ids) >= wanted:
                    break
            return ids
        length = 4 * wanted
        while len(ids := tokenizer.whole(text[:length])) < wanted and length < len(text):
            length *= 4
        return ids

    def _cut(self, source: FileSource | BuiltInText, ids: list[int], tokenizer: "ModelTokenizer") -> NDArray[np.int64]:
        if not (count := min(self.chunks, len(ids) // self.context)):
            cause = f"{len(ids)} tokens do not fill one chunk of {self.context}"
            raise FormatError.of("bad-text", source.name, cause, "give a longer text, or a smaller --context")
        chunks = np.array(ids[: count * self.context], np.int64).reshape(count, self.context)
        if (bos := tokenizer.bos) is not None:
            chunks[:, 0] = bos
        return chunks
