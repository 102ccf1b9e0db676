"""Weights and scales that are not finite, and stretches of zeros that a download left unfilled."""

import re
from collections.abc import Iterator

import numpy as np

from ...formats.model import Model
from ...formats.tensors import Tensor
from ..scanning import PIECE_VALUES, Pieces, Scan, is_readable
from ..summary import kind_of
from .findings import Finding, error, warning

# RWKV's low-rank terms start from zero, and stay so where a model has no use for them.
_MAY_BE_ZERO = re.compile(r"time_mix_(decay_)?[wavg][12]\.")


def check(model: Model, scan: Scan) -> Iterator[Finding]:
    readable = {name: tensor for name, tensor in model.tensors.items() if is_readable(tensor.type)}
    for name in sorted({tensor.type.name for tensor in model.tensors.values() if not is_readable(tensor.type)}):
        yield warning(
            name, "this type cannot be decoded, so its values went unchecked", "use llama.cpp's --check-tensors"
        )
    # An adapter starts from zeros, and an importance matrix has them for experts that were never chosen.
    minds_zeros = kind_of(model) == "model"
    found = scan.map(lambda name, pieces: _scan(name, readable[name], pieces, minds_zeros), readable)
    yield from filter(None, found.values())


def _scan(name: str, tensor: Tensor, pieces: Pieces, minds_zeros: bool) -> Finding | None:
    bad, first, empty = 0, 0, 0
    for number, piece in enumerate(pieces):
        values = piece.numpy()
        low, high = values.min(), values.max()
        if not (np.isfinite(low) and np.isfinite(high)):
            finite = np.isfinite(values)
            first = first if bad else number * PIECE_VALUES + int(finite.argmin())
            bad += piece.size - int(np.count_nonzero(finite))
        elif low == high == 0:
            empty += piece.size
    if bad:
        blocks = -(-bad // tensor.type.block_size)
        what = "blocks have a scale that is" if tensor.type.is_quantized else "values are"
        total = tensor.size // tensor.type.block_size
        return error(
            name, f"{blocks:,} of its {total:,} {what} NaN or infinite, first in row {first // tensor.columns}"
        )
    # An embedding has rows of zeros for tokens that only pad the vocabulary.
    is_hollow = empty and (empty == tensor.size or "blk." in name)
    if minds_zeros and is_hollow and tensor.row_count > 1 and name.endswith("weight") and not _MAY_BE_ZERO.search(name):
        cause = f"{empty / tensor.size:.0%} of it is long runs of zeros, as in an unfinished download"
        return warning(name, cause, "compare the file's checksum with the published one")
    return None
