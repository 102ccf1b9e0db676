"""How a model's quantized values are spread over their type's range."""

import numpy as np
from numpy.typing import NDArray

from ..formats.model import Model
from ..formats.slabs import Slab, slabs
from ..formats.tensors import Tensor
from ..quant import fields
from ..quant.threads import Workers, on_threads

BINS = 16


def count_codes(model: Model, workers: Workers) -> tuple[int, ...]:
    """The number of values in each bin, from the lowest codes up; nothing, for a model that is not quantized."""
    pieces = [
        (tensor, slab)
        for tensor in model.tensors.values()
        if tensor.type in fields.UNPACKABLE
        for slab in slabs(tensor.row_count, tensor.columns)
    ]
    counts = np.zeros(BINS, np.int64)
    for done, found in enumerate(on_threads(lambda piece: _count(*piece), pieces, workers.count), 1):
        np.add.at(counts, np.arange(len(found)) * BINS // len(found), found)
        workers.report("Counting", done, len(pieces))
    return tuple(counts.tolist()) if pieces else ()


def _count(tensor: Tensor, slab: Slab) -> NDArray[np.int64]:
    """How often each code occurs."""
    unpacked = fields.unpack(tensor.rows(*slab), tensor.type)
    # Counting pairs of codes halves the work.
    pairs = np.bincount(unpacked.codes.view(np.uint16).ravel(), minlength=1 << 16).reshape(256, 256)
    return np.asarray(pairs.sum(axis=0) + pairs.sum(axis=1))[: len(unpacked.table)]
