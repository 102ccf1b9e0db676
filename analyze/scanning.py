"""Passes over the values of tensors, a piece at a time, so that memory does not grow with a tensor's size."""

import threading
from collections.abc import Callable, Iterator, Mapping
from concurrent.futures import CancelledError, ThreadPoolExecutor
from dataclasses import dataclass, replace
from typing import TypeAlias, TypeVar

import numpy as np
from numpy.typing import NDArray

from ..formats.gguf.unknown_types import Opaque
from ..formats.model import Model
from ..formats.slabs import slabs
from ..formats.sources import MemorySource, is_local
from ..formats.tensors import Stored, Tensor
from ..quant import codec
from ..quant.threads import Progress, thread_count

T = TypeVar("T")
Pieces: TypeAlias = Iterator[Stored]

# A multiple of every block size.
PIECE_VALUES = 1 << 19
# A request to a server is worth more values than a read from a disk, and several wait while others are decoded.
_REQUEST_VALUES = 8 * PIECE_VALUES
_FETCHERS = 8


@dataclass(frozen=True)
class Scan:
    threads: int = 1
    progress: Progress | None = None

    def map(self, work: Callable[[str, Pieces], T], tensors: Mapping[str, Tensor]) -> dict[str, T]:
        """The result of `work` on the name and pieces of each tensor."""
        stopped = threading.Event()

        def until_stopped(tensor: Tensor) -> Pieces:
            for piece in read_through(tensor):
                if stopped.is_set():
                    raise CancelledError
                yield piece

        results, done, total = {}, 0, sum(tensor.nbytes for tensor in tensors.values())
        pool = ThreadPoolExecutor(self.threads)
        try:
            finished = pool.map(work, tensors, map(until_stopped, tensors.values()))
            for name, result in zip(tensors, finished, strict=True):
                results[name] = result
                done += tensors[name].nbytes
                if self.progress and total:
                    self.progress("Reading", done, total)
        finally:
            stopped.set()
            pool.shutdown(cancel_futures=True)
        return results


def scan_of(progress: Progress | None, *models: Model) -> Scan:
    fetches = any(is_remote(tensor) for model in models for tensor in model.tensors.values())
    return Scan(max(thread_count(), _FETCHERS * fetches), progress)


def pieces_of(tensor: Tensor, length: int = PIECE_VALUES) -> Pieces:
    """The tensor's values in order, as vectors."""
    assert isinstance(tensor, Stored)
    for start, stop in slabs(tensor.size, 1, length):
        yield replace(tensor, shape=(stop - start,), offset=tensor.offset + tensor.type.nbytes(start))


def read_through(tensor: Tensor) -> Pieces:
    """All its pieces. Those on a server are fetched several at a time, and only once however often they are read."""
    if not is_remote(tensor):
        return pieces_of(tensor)
    return (piece for run in pieces_of(tensor, _REQUEST_VALUES) for piece in pieces_of(held(run)))


def held(piece: Stored) -> Stored:
    """The same piece, in memory."""
    return replace(piece, source=MemorySource(piece.rows(0, 1).tobytes()), offset=0)


def is_remote(tensor: Tensor) -> bool:
    return isinstance(tensor, Stored) and not is_local(tensor.source)


def is_readable(tensor: Tensor) -> bool:
    return not isinstance(tensor, Opaque) and (tensor.type in codec.DECODABLE or not tensor.type.is_quantized)


def sum_of_squares(values: NDArray[np.float64]) -> float:
    # Not a dot product, for which BLAS would start threads of its own.
    return float(np.einsum("i,i", values, values))
