"""Quantizing NumPy arrays."""

from collections.abc import Callable
from typing import Any, TypeVar

import numpy as np
from numpy.typing import ArrayLike, NDArray

from .arguments import checked
from .formats.slabs import SLAB_VALUES, Slab, slabs
from .quant import codec
from .quant.errors import OptionError, UnsupportedError, WeightError
from .quant.threads import on_threads, thread_count
from .quant.types import TensorType

T = TypeVar("T", bound=np.generic)


@checked
def quantize_array(
    x: ArrayLike,
    type: str,
    importance: ArrayLike | None = None,
    search: codec.Search = "fast",
    threads: int | None = None,
) -> NDArray[np.uint8]:
    """Encodes the rows of `x` as blocks of a ggml type. The last axis of the result is the bytes of a row.

    `importance` weighs each column's error. It is one vector, or for a stack of matrices, one vector for each.
    """
    target, values = TensorType.parse(type), np.asarray(x)
    if values.dtype.kind not in "fiu" or not values.ndim:
        raise OptionError.of(
            "bad-option", "x", f"expected an array of real numbers, not {values.dtype} of shape {values.shape}"
        )
    columns = values.shape[-1]
    if not columns or not target.holds(columns):
        raise OptionError.of(
            "bad-option", "x", f"{target} needs rows that are a multiple of {target.block_size} long, not {columns}"
        )
    weights = None if importance is None else np.ascontiguousarray(importance, np.float32)
    if weights is not None and weights.shape != (columns,):
        if values.ndim != 3 or weights.shape != (len(values), columns):
            cause = f"its shape {weights.shape} does not fit values of shape {values.shape}"
            raise OptionError.of("bad-option", "importance", cause)
        return np.stack([quantize_array(m, type, w, search, threads) for m, w in zip(values, weights, strict=True)])

    def encode(rows: NDArray[Any], out: NDArray[np.uint8]) -> None:
        with np.errstate(over="ignore"):
            floats = np.ascontiguousarray(rows, np.float32)
        codec.transcode(floats.view(np.uint8), TensorType.F32, target, importance=weights, search=search, out=out)

    return _by_rows(encode, values, np.empty((*values.shape[:-1], target.nbytes(columns)), np.uint8), threads)


@checked
def dequantize_array(blocks: ArrayLike, type: str, threads: int | None = None) -> NDArray[np.float32]:
    """Decodes what `quantize_array` returns."""
    source, data = TensorType.parse(type), np.asarray(blocks)
    if source not in codec.DECODABLE:
        raise UnsupportedError.of("unsupported-type", source, "this type cannot be decoded")
    if data.dtype != np.uint8 or not data.ndim or not data.shape[-1] or data.shape[-1] % source.block_bytes:
        cause = f"expected uint8 rows of whole {source.block_bytes}-byte blocks, not {data.dtype} {data.shape}"
        raise OptionError.of("bad-option", "blocks", cause)

    def decode(rows: NDArray[Any], out: NDArray[np.float32]) -> None:
        out[:] = codec.decode(np.ascontiguousarray(rows), source)

    columns = data.shape[-1] // source.block_bytes * source.block_size
    return _by_rows(decode, data, np.empty((*data.shape[:-1], columns), np.float32), threads)


def _by_rows(
    work: Callable[[NDArray[Any], NDArray[T]], None], source: NDArray[Any], result: NDArray[T], threads: int | None
) -> NDArray[T]:
    rows, out = source.reshape(-1, source.shape[-1]), result.reshape(-1, result.shape[-1])

    def piece(slab: Slab) -> None:
        try:
            work(rows[slab.rows], out[slab.rows])
        except WeightError as error:
            raise WeightError(slab.start + error.row, error.cause) from None

    pieces = list(slabs(len(rows), rows.shape[1], SLAB_VALUES // 4))
    count = min(thread_count(threads), len(pieces))
    list(on_threads(piece, pieces, count) if count > 1 else map(piece, pieces))
    return result
