"""The usual case, without the GIL: many chunks of a tensor that lies in a local file as floats or as FP8.

It only has to be right when all is well. Whatever it leaves, chunks.py does in Python, and there any fault is named.
"""

import math
from collections.abc import Sequence
from contextlib import ExitStack, suppress

import numpy as np

from ..formats.tensors import FLOATS, Tensor
from ..quant import codec, isa, trained
from ..quant.errors import GGUFSmithError
from ..quant.types import TensorType
from .context import WriteContext
from .plan import Placement
from .pump import pump

# Smaller pieces cost the system more for each byte, and larger ones gain nothing.
_PIECE_BYTES = 1 << 20


def write_natively(
    tensor: Tensor, start: int, stop: int, places: Sequence[Placement], most_rows: int, context: WriteContext
) -> bool:
    """Whether it wrote these rows to all of the places, holding at most `most_rows` at once."""
    if tensor.type not in FLOATS or not all(place.search and place.type in codec.NATIVE for place in places):
        return False
    alike: dict[object, list[Placement]] = {}
    for place in places:
        alike.setdefault(place.encoding, []).append(place)
    with suppress(GGUFSmithError, OSError), ExitStack() as stack:
        if not (found := tensor.locate(np.arange(start, stop, dtype=np.int64))):
            return False
        columns, outputs = tensor.columns, []
        decoder, floats = (found.scaled.decoder(columns), TensorType.F32) if found.scaled else (None, found.type)
        for group in alike.values():
            encoder = _encoder(group[0], floats, tensor, start, stop)
            for place in group:
                offset = place.offset + start * place.type.nbytes(columns)
                outputs.append((stack.enter_context(context.opened(place.path)), offset, encoder))
        row_bytes, step = found.type.nbytes(columns), max(1, min(most_rows, _PIECE_BYTES // floats.nbytes(columns)))
        with context.core, found.file.path.open("rb", buffering=0) as file:
            done = pump(file.fileno(), found.offsets, row_bytes, decoder, tuple(outputs), step, context.stopped)
            return done and found.file.is_unchanged(file)
    return False


def _encoder(place: Placement, floats: TensorType, tensor: Tensor, start: int, stop: int) -> isa.Coder:
    weighting = None
    if place.importance is not None and place.type.is_quantized:
        height = math.prod(tensor.shape[-2:-1])
        experts = np.arange(start // height, (stop - 1) // height + 1) % place.importance.row_count
        first = int(experts.min())
        matrices = place.importance.values(first, int(experts.max()) + 1)[experts - first]
        weighting = isa.Weighting(matrices, height, start % height)
    # Rows that may lie on Q4_0's grid are left to `restore_grid`.
    min_distinct = trained.LEVELS if place.restores_grid else 0
    return codec.encoder(floats, place.type, tensor.columns, weighting, place.search or "fast", min_distinct)
