"""What a model ends in: the output head that its rules give, or a reranker's head for scores."""

from collections.abc import Callable, Mapping, Sequence
from typing import NamedTuple, TypeAlias

from ...formats.checkpoint import Checkpoint
from ...formats.metadata import Metadata
from ...formats.sources import ByteSource
from ...formats.tensors import Tensor
from ...quant.errors import warn
from .config import TextConfig
from .reranking import is_reranker, read_reranker


class Head(NamedTuple):
    keys: Metadata
    """Less the architecture's prefix."""
    tokenizer_keys: Metadata
    attach: Callable[[Mapping[str, Tensor]], Mapping[str, Tensor]]
    """From the tensors that the rules give to those of the file."""
    sources: Callable[[], Sequence[ByteSource]] = tuple
    """Any weight files of its own."""


HeadReader: TypeAlias = Callable[[Checkpoint, TextConfig, Metadata, Metadata], Head]
"""Takes also the architecture's keys and the tokenizer's, and opens no weights."""


def plain(checkpoint: Checkpoint, config: TextConfig, keys: Metadata, _: Metadata) -> Head:
    """For the architectures in which llama.cpp has no head for scores."""
    if is_reranker(checkpoint, keys):
        warn(
            "runtime-differs",
            checkpoint.repository.name,
            "this is a reranker, but llama.cpp cannot rerank with its architecture, so the file is an ordinary model",
            "read each score from the logits of the next token",
        )
    return _as_stored(config)


def plain_or_reranker(checkpoint: Checkpoint, config: TextConfig, keys: Metadata, vocabulary: Metadata) -> Head:
    if not is_reranker(checkpoint, keys):
        return _as_stored(config)
    reranker = read_reranker(checkpoint.folder, keys, vocabulary)
    return Head(reranker.keys, reranker.prompt_keys, reranker.attach)


def _as_stored(config: TextConfig) -> Head:
    if config.lacks_head:
        cause = "this is a base model, with no output head: it gives embeddings, and any text from it is nonsense"
        warn("missing-tensor", "lm_head.weight", cause)
    return Head({}, {}, lambda tensors: tensors)
