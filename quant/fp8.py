"""F8_E4M3, one value to a byte:  | sign | exponent, 4 bits, bias 7 | mantissa, 3 bits |

There is no infinity, and all ones after the sign is NaN. A tensor's scale, if it has one, is a tensor beside it.
"""

import numpy as np
from numpy.typing import NDArray

# Halfway from the largest value, 448, to the code that is NaN. ggml clamps what lies beyond; we refuse it.
_LIMIT = 464
_LEAST_EXPONENT = -6


def _table() -> NDArray[np.float32]:
    exponents, mantissas = np.divmod(np.arange(128), 8)
    magnitudes = np.ldexp(mantissas / 8 + (exponents > 0), np.maximum(exponents - 7, _LEAST_EXPONENT))
    magnitudes[-1] = np.nan
    return np.concatenate([magnitudes, -magnitudes]).astype(np.float32)


_VALUES = _table()


def decode(codes: NDArray[np.uint8], out: NDArray[np.float32]) -> None:
    np.take(_VALUES, codes, out=out, mode="clip")


def encode(values: NDArray[np.float32], out: NDArray[np.uint8]) -> int:
    """Rounds to the nearest, ties to even. Returns the first row that cannot be stored, or -1."""
    magnitudes = np.abs(values)
    if not (fits := (magnitudes <= _LIMIT).all(axis=1)).all():
        return int(fits.argmin())
    exponents = np.frexp(np.maximum(magnitudes, np.float32(2.0**_LEAST_EXPONENT)))[1] - 1
    # In eighths, the leading 1 included: a mantissa that rounds up to 16 then carries into the exponent.
    eighths = np.rint(np.ldexp(magnitudes, 3 - exponents))
    out[:] = 8 * (exponents - _LEAST_EXPONENT) + eighths + 128 * np.signbit(values)
    return -1
