"""How a model's quantized values are spread over their type's range."""

import threading

import numpy as np

from ..formats.model import Model
from ..formats.tensors import Tensor
from ..quant import fields
from .chunks import CHUNK_VALUES
from .executors import on_threads, thread_count
from .pipeline import Run

BINS = 16


def count_codes(model: Model, run: Run) -> tuple[int, ...]:
    """The number of values in each bin, from the lowest codes up; nothing, for a model that is not quantized."""
    counts, lock = np.zeros(BINS, np.int64), threading.Lock()

    def count(piece: tuple[Tensor, int, int]) -> None:
        tensor, start, stop = piece
        unpacked = fields.unpack(tensor.rows(start, stop), tensor.type)
        # Counting pairs of codes halves the work.
        pairs = np.bincount(unpacked.codes.view(np.uint16).ravel(), minlength=1 << 16).reshape(256, 256)
        levels = len(unpacked.table)
        with lock:
            np.add.at(counts, np.arange(levels) * BINS // levels, (pairs.sum(axis=0) + pairs.sum(axis=1))[:levels])

    pieces = [
        (tensor, start, min(start + step, tensor.row_count))
        for tensor in model.tensors.values()
        if tensor.type in fields.UNPACKABLE and (step := max(1, CHUNK_VALUES // tensor.columns))
        for start in range(0, tensor.row_count, step)
    ]
    for done, _ in enumerate(on_threads(count, pieces, thread_count(run.threads)), 1):
        if run.progress:
            run.progress("Counting", done, len(pieces))
    return tuple(counts.tolist()) if pieces else ()
