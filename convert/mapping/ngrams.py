"""Qwen4's per-layer embeddings (PLE): one huge table, whose rows are looked up by hashes of the last few tokens."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from itertools import count, takewhile

import numpy as np

from ...formats import views
from ...formats.metadata import Metadata
from ...formats.tensors import Tensor
from ...quant.errors import FormatError
from ...quant.types import TensorType
from .rules import FOR_KEY, Named, Pool, Rule

TABLE = "per_layer_token_embd.weight"

_MULTIPLIERS, _OFFSETS, _SIZES = "ple.layer_multipliers", "ple.head_offsets", "ple.head_vocab_sizes"


@dataclass(frozen=True)
class Table(Rule):
    """The table, whole or in shards, and the constants of its hashes."""

    ngram_size: int
    heads: int
    width: int

    def forward(self, source: Pool) -> Named:
        yield TABLE, views.concatenate(list(self._shards(source.under("ngram_embedding."))))
        for name, key, length in (
            ("layer_multipliers", _MULTIPLIERS, self.ngram_size),
            ("ngram_heads_offsets", _OFFSETS, self.heads),
            ("ngram_heads_vocab_sizes", _SIZES, self.heads),
        ):
            if (tensor := source.take_raw(name, (length,))).type is not TensorType.I64:
                cause = f"these hash constants are stored as {tensor.type}, and only I64 holds them exactly"
                raise FormatError.of("wrong-shape", source.prefix + name, cause)
            yield FOR_KEY + key, tensor

    def backward(self, target: Pool) -> Named:
        """The constants are keys by then, so there is no way back."""
        yield from ()

    def _shards(self, source: Pool) -> Iterator[Tensor]:
        for name in list(takewhile(source.__contains__, (f"shard_{n}.weight" for n in count()))) or ["weight"]:
            if (shard := source.take(name)).shape[1:] != (self.width,):
                cause = f"this weight has the shape {shard.shape}, but the config implies rows of {self.width}"
                raise FormatError.of("wrong-shape", source.prefix + name, cause)
            yield shard


def hash_keys(tensors: Mapping[str, Tensor]) -> Metadata:
    if TABLE not in tensors:
        return {}
    keys = {key: tensors[FOR_KEY + key].rows(0, 1).view(np.uint64)[0] for key in (_MULTIPLIERS, _OFFSETS, _SIZES)}
    reach = max(int(offset) + int(size) for offset, size in zip(keys[_OFFSETS], keys[_SIZES], strict=True))
    if (rows := tensors[TABLE].shape[0]) < reach or not keys[_SIZES].all():
        cause = f"this table has {rows} rows, but its hashes need {reach}, and some for each head"
        raise FormatError.of("wrong-shape", "ngram_embedding", cause, "the weights are incomplete")
    return {**keys}
