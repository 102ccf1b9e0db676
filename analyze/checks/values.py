"""Weights and scales that are not finite, floats under a quantized type, and zeros that a download left unfilled."""

import re
from collections.abc import Iterator

import numpy as np

from ...architectures.records import kind_of
from ...formats.model import Model
from ...formats.tensors import Tensor
from ..scanning import PIECE_VALUES, Pieces, Scan, is_readable, pieces_of
from .findings import Finding, error, warning

# RWKV's low-rank terms start from zero, and stay so where a model has no use for them.
_MAY_BE_ZERO = re.compile(r"time_mix_(decay_)?[wavg][12]\.")
_REQUANTIZE = "convert or quantize the model again; an earlier ggufsmith wrote such files when given search=None"
_SAMPLE_VALUES, _LEAST_FLOATS = 1 << 14, 256
# The top bytes, less the sign, that weights from 1e-4 to 4 have as F16. Those of BF16 and F32 are among them.
_TOP_BYTES = range(0x04, 0x45)


def check(model: Model, scan: Scan) -> Iterator[Finding]:
    readable = {name: tensor for name, tensor in model.tensors.items() if is_readable(tensor)}
    if kind_of(model) == "imatrix":  # llama-imatrix puts NaN for the statistics that it has not computed
        readable = {name: tensor for name, tensor in readable.items() if not name.endswith(".stats")}
    for name in sorted({tensor.type.name for tensor in model.tensors.values() if not is_readable(tensor)}):
        cause = "this type cannot be decoded, so its values went unchecked"
        yield warning("unsupported-type", name, cause, "use llama.cpp's --check-tensors")
    # An adapter starts from zeros, and an importance matrix has them for experts that were never chosen.
    minds_zeros = kind_of(model) == "model"
    found = scan.map(lambda name, pieces: _scan(name, readable[name], pieces, minds_zeros), readable)
    yield from filter(None, found.values())


def _scan(name: str, tensor: Tensor, pieces: Pieces, minds_zeros: bool) -> Finding | None:
    bad, first, empty = 0, 0, 0
    for number, piece in enumerate(pieces):
        if not number and tensor.type.is_quantized and _holds_floats(piece):
            cause = f"it is marked {tensor.type}, but its bytes are 16-bit or 32-bit floats"
            return error("damaged-file", name, cause, _REQUANTIZE)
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
        cause = f"{blocks:,} of its {total:,} {what} NaN or infinite, first in row {first // tensor.columns}"
        return error("bad-weight", name, cause)
    # An embedding has rows of zeros for tokens that only pad the vocabulary.
    is_hollow = empty and (empty == tensor.size or "blk." in name)
    if minds_zeros and is_hollow and tensor.row_count > 1 and name.endswith("weight") and not _MAY_BE_ZERO.search(name):
        cause = f"{empty / tensor.size:.0%} of it is long runs of zeros, as in an unfinished download"
        return warning("damaged-file", name, cause, "compare the file's checksum with the published one")
    return None


def _holds_floats(tensor: Tensor) -> bool:
    """In floats, only each top byte keeps to a few exponents, with either sign. Neighbouring codes are all alike."""
    sample = next(pieces_of(tensor, _SAMPLE_VALUES)).rows(0, 1).reshape(-1)
    for width in (2, 4):
        words = sample[: len(sample) // width * width].reshape(-1, width)
        words = words[words.any(axis=1)]
        if len(words) >= _LEAST_FLOATS:
            below, top = np.isin(words[:, -2:] & 0x7F, _TOP_BYTES).mean(axis=0)
            if top > 0.9 and below < 0.7 and 0.2 < (words[:, -1] >> 7).mean() < 0.8:
                return True
    return False
