"""The usual case, without the GIL: many chunks of a tensor that lies in a local file as floats or as FP8.

It only has to be right when all is well. Whatever it leaves, chunks.py does in Python, and there any fault is named.
"""

import math
import os
from collections.abc import Sequence
from contextlib import ExitStack

import numpy as np

from ..formats.tensors import FLOATS, Tensor
from ..quant import codec, isa, trained
from ..quant.errors import GGUFSmithError
from ..quant.types import TensorType
from .plan import Placement
from .pump import pump

# Smaller pieces cost the system more for each byte, and larger ones gain nothing.
_PIECE_BYTES = 1 << 20


def write_natively(tensor: Tensor, start: int, stop: int, places: Sequence[Placement], most_rows: int) -> bool:
    """Whether it wrote these rows to all of the places, holding at most `most_rows` at once."""
    if tensor.type not in FLOATS or not all(place.search and place.type in codec.NATIVE for place in places):
        return False
    try:
        return _pump(tensor, start, stop, places, most_rows)
    except (GGUFSmithError, OSError):
        return False


def _pump(tensor: Tensor, start: int, stop: int, places: Sequence[Placement], most_rows: int) -> bool:
    if not (found := tensor.locate(np.arange(start, stop, dtype=np.int64))):
        return False
    columns = tensor.columns
    decoder, floats = (found.scaled.decoder(columns), TensorType.F32) if found.scaled else (None, found.type)
    step = max(1, min(most_rows, _PIECE_BYTES // floats.nbytes(columns)))
    alike: dict[object, list[Placement]] = {}
    for place in places:
        alike.setdefault(place.encoding, []).append(place)
    with ExitStack() as stack:
        outputs = []
        for group in alike.values():
            encoder = _encoder(group[0], floats, tensor, start, stop)
            for place in group:
                stack.callback(os.close, file := os.open(place.path, os.O_WRONLY | getattr(os, "O_BINARY", 0)))
                outputs.append((file, place.offset + start * place.type.nbytes(columns), encoder))
        source = stack.enter_context(found.file.opened())
        return pump(source.fileno(), found.offsets, found.type.nbytes(columns), decoder, tuple(outputs), step)


def _encoder(place: Placement, floats: TensorType, tensor: Tensor, start: int, stop: int) -> isa.Coder:
    weighting = None
    if place.importance is not None and place.type.is_quantized:
        height = math.prod(tensor.shape[-2:-1])
        experts = np.arange(start // height, (stop - 1) // height + 1) % place.importance.row_count
        first = int(experts.min())
        matrices = place.importance.values(first, int(experts.max()) + 1)[experts - first]
        weighting = isa.Weighting(matrices, height, start % height)
    # Rows that may lie on Q4_0's grid are left to `restore_grid`.
    variety = trained.LEVELS if place.restores_grid else 0
    return codec.encoder(floats, place.type, tensor.columns, weighting, place.search or "fast", variety)
