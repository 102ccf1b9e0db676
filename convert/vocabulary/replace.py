"""Gives a GGUF another tokenizer, or another pre-tokenizer."""

from pathlib import Path

from ...formats.gguf import keys
from ...formats.metadata import Metadata, whole_number
from ...quant.errors import OptionError
from ..mapping.header import token_settings
from .read import read_vocabulary
from .recognise import check_name


def with_vocabulary(metadata: Metadata, path: Path | None, pre: str | None, size: int) -> Metadata:
    """`size` counts the embedding's rows. The file's chat templates stay, unless the tokenizer has its own."""
    if path is not None:
        settings = token_settings(metadata) | {"type_vocab_size": whole_number(metadata, keys.SEGMENT_COUNT)}
        vocabulary = read_vocabulary(path, size=size, config=settings, pre=pre)
        replaced = "tokenizer." if keys.templates(vocabulary) else "tokenizer.ggml."
        return {key: value for key, value in metadata.items() if not key.startswith(replaced)} | vocabulary
    if pre is None:
        return metadata
    check_name(pre)
    if metadata.get(keys.MODEL) != "gpt2":
        cause = "llama.cpp uses none with this file's kind of tokenizer"
        raise OptionError.of("option-not-applicable", "--pre-tokenizer", cause, "leave it out")
    return metadata | {keys.PRE: pre}
