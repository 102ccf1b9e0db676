"""Encodes and decodes rows of numbers. Each call runs on one thread, without the GIL.

The bytes of a row depend on its values, the importance and the search, never on the other rows or on the CPU.
"""

from typing import Literal, get_args

import numpy as np
from numpy.typing import NDArray

from . import fp8, grids, isa
from .errors import OptionError, UnsupportedError, WeightError
from .types import TensorType

Search = Literal["reference", "fast", "best"]
SEARCHES: tuple[Search, ...] = get_args(Search)


def _types(names: str) -> frozenset[TensorType]:
    return frozenset(TensorType[name] for name in names.split())


# The least magnitude that rounds to infinity.
_FLOAT_LIMITS = {TensorType.F32: float("inf"), TensorType.F16: 65520.0, TensorType.BF16: 2.0**128 - 2.0**119}
_BLOCK_TYPES = _types(
    "Q1_0 Q2_0 Q4_0 Q4_1 Q5_0 Q5_1 Q8_0 Q2_K Q3_K Q4_K Q5_K Q6_K IQ4_NL IQ4_XS TQ1_0 TQ2_0 MXFP4 NVFP4"
)

# The types that a compiled kernel encodes.
NATIVE = frozenset(_FLOAT_LIMITS) | _BLOCK_TYPES | grids.TYPES
ENCODABLE = NATIVE | {TensorType.F8_E4M3}
DECODABLE = ENCODABLE
NEEDS_IMPORTANCE = _types("IQ2_XXS IQ2_XS IQ1_S")


def transcode(
    data: NDArray[np.uint8],
    source: TensorType,
    target: TensorType,
    *,
    importance: NDArray[np.float32] | None = None,
    search: Search = "fast",
    out: NDArray[np.uint8] | None = None,
) -> NDArray[np.uint8]:
    """Rewrites rows of `source` bytes as rows of `target` bytes, in `out` if that is given.

    `importance` weighs the error of each column. WeightError names the first row that `target` cannot store.
    """
    data, columns = _stored_rows(data, source)
    _check_target(target, columns, importance is not None, search)
    weighting = (
        None if importance is None else _conditioned(isa.Weighting(np.asarray(importance)[None]), columns, search)
    )
    out = _output(out, (len(data), target.nbytes(columns)))
    if not data.size:
        return out

    if source not in _FLOAT_LIMITS:
        data, source = decode(data, source).view(np.uint8), TensorType.F32
    if target in NATIVE:
        row = _encoder(source, target, columns, weighting, search, min_distinct=0)(data, out)
    else:
        row = fp8.encode(decode(data, source), out)
    if row >= 0:
        raise WeightError(row, _cause(decode(data[row : row + 1], source), target))
    return out


def encoder(
    source: TensorType,
    target: TensorType,
    columns: int,
    weighting: isa.Weighting | None,
    search: Search,
    min_distinct: int,
) -> isa.Coder:
    """The kernel that `transcode` runs, from F32, F16 or BF16 to one of `NATIVE`.

    For a block type, it also refuses a row whose first 32 values have fewer than `min_distinct` distinct ones.
    """
    _check_target(target, columns, weighting is not None, search)
    return _encoder(
        source, target, columns, weighting and _conditioned(weighting, columns, search), search, min_distinct
    )


def encode(
    values: NDArray[np.float32],
    type: TensorType,
    *,
    importance: NDArray[np.float32] | None = None,
    search: Search = "fast",
) -> NDArray[np.uint8]:
    """Rows of float32 as rows of `type` bytes. See `transcode`."""
    if values.ndim != 2 or values.dtype != np.float32:
        raise OptionError.of(
            "bad-option", "", f"expected float32 values of shape (rows, columns), got {values.dtype} {values.shape}"
        )
    data = np.ascontiguousarray(values).view(np.uint8)
    return transcode(data, TensorType.F32, type, importance=importance, search=search)


def decode(blocks: NDArray[np.uint8], type: TensorType) -> NDArray[np.float32]:
    """Rows of `type` bytes as rows of float32, NaN and infinity included."""
    blocks, columns = _stored_rows(blocks, type)
    values = np.empty((len(blocks), columns), np.float32)
    if type in grids.TYPES:
        grids.decode(blocks, type, values)
    elif type.is_quantized:
        isa.kernels().decode(blocks, type.id, values)
    elif type is TensorType.F8_E4M3:
        fp8.decode(blocks, values)
    else:
        isa.kernels().widen(blocks, type.id, values)
    return values


def _check_target(target: TensorType, columns: int, has_importance: bool, search: Search) -> None:
    if target not in ENCODABLE:
        raise UnsupportedError.of(
            "unsupported-type", "", f"cannot encode {target}", f"choose from {_listed(ENCODABLE)}"
        )
    if not target.holds(columns):
        raise OptionError.of(
            "unsupported-type",
            "",
            f"{target} needs rows that are a multiple of {target.block_size} long, not {columns}",
            "choose a type with smaller blocks",
        )
    if search not in SEARCHES:
        raise OptionError.of("bad-option", "", f"unknown search {search!r}", f"choose from {', '.join(SEARCHES)}")
    if not has_importance and target in NEEDS_IMPORTANCE:
        raise OptionError.of(
            "imatrix-needed", "", f"{target} needs an importance matrix", "give one, or choose another type"
        )


def _encoder(
    source: TensorType,
    target: TensorType,
    columns: int,
    weighting: isa.Weighting | None,
    search: Search,
    min_distinct: int,
) -> isa.Coder:
    if not target.is_quantized:
        return isa.kernels().FloatConverter(source.id, columns, target.id, _FLOAT_LIMITS[target])
    if target in grids.TYPES:
        return grids.encoder(source, columns, weighting, target, best=search == "best")
    return isa.kernels().BlockQuantizer(source.id, columns, weighting, target.id, SEARCHES.index(search), min_distinct)


def _cause(row: NDArray[np.float32], target: TensorType) -> str:
    if np.isnan(row).any():
        return "a weight is NaN"
    if np.isinf(row).any():
        return "a weight is infinite"
    overflowed = f"the scale of a {target} block" if target.is_quantized else target
    return f"a weight of magnitude {np.abs(row).max():.6g} overflows {overflowed}"


def _stored_rows(data: NDArray[np.uint8], type: TensorType) -> tuple[NDArray[np.uint8], int]:
    """`data`, contiguous, and the number of values in each of its rows."""
    if type not in DECODABLE:
        raise UnsupportedError.of(
            "unsupported-type", "", f"cannot decode {type}", f"ggufsmith reads {_listed(DECODABLE)}"
        )
    if data.ndim != 2 or data.dtype != np.uint8 or data.shape[1] % type.block_bytes:
        expected = f"uint8 of shape (rows, a multiple of {type.block_bytes})"
        raise OptionError.of("bad-option", "", f"{type} data must be {expected}, got {data.dtype} {data.shape}")
    return np.ascontiguousarray(data), data.shape[1] // type.block_bytes * type.block_size


def _output(out: NDArray[np.uint8] | None, shape: tuple[int, int]) -> NDArray[np.uint8]:
    if out is None:
        return np.empty(shape, np.uint8)
    if out.dtype != np.uint8 or out.size != shape[0] * shape[1] or not (out.flags.c_contiguous and out.flags.writeable):
        raise OptionError.of(
            "bad-option", "", f"out must be writable, contiguous uint8 of shape {shape}, got {out.dtype} {out.shape}"
        )
    return out if out.shape == shape else out.reshape(shape)


def _conditioned(weighting: isa.Weighting, columns: int, search: Search) -> isa.Weighting:
    """Each matrix's importance at a magnitude whose products stay within float32. Only its ratios matter."""
    matrices = np.ascontiguousarray(weighting.matrices, np.float32)
    if matrices.shape[1:] != (columns,):
        raise OptionError.of(
            "bad-option", "", f"importance must have one value for each of {columns} columns, got {matrices.shape[1:]}"
        )
    peaks = matrices.max(axis=1, initial=0, keepdims=True)
    if not (np.isfinite(peaks).all() and matrices.min(initial=0) >= 0):
        raise OptionError.of("bad-option", "", "importance must be finite and not negative")
    scaled = np.ldexp(matrices, -np.frexp(peaks)[1])
    if search == "reference":
        scaled = np.where((peaks > 2.0**-30) & (peaks < 2.0**30), matrices, scaled)
    else:
        scaled = np.maximum(scaled, np.float32(2.0**-30))
    scaled[peaks[:, 0] == 0] = 1
    return weighting._replace(matrices=scaled)


def _listed(types: frozenset[TensorType]) -> str:
    return ", ".join(sorted(type.name for type in types))
