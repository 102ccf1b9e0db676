import numpy as np
from numpy.typing import NDArray

from ..quant.isa import Coder

def pump(
    file: int,
    offsets: NDArray[np.int64],
    row_bytes: int,
    decoder: Coder | None,
    outputs: tuple[tuple[int, int, Coder], ...],
    step: int,
    stopped: bytearray,
) -> bool:
    """Reads the rows at `offsets` of an open file, `step` at a time, and writes them to each output.

    An output is an open file, the offset of its first row and its encoder. Neighbours with one encoder share its work.
    False says that a read, a write or a kernel failed, or that another thread set the first byte of `stopped`. Any part
    of the outputs may then be missing.
    """
