"""Tokenizers: from a checkpoint's files to the `tokenizer.*` keys of a GGUF, and back."""

from .read import read_vocabulary
from .write import write_tokenizer

__all__ = ["read_vocabulary", "write_tokenizer"]
