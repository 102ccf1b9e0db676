"""Takes a quantized weight's tensors (codes, scales, zero points, g_idx) from a checkpoint, and checks them."""

from collections.abc import Collection, Iterable
from dataclasses import dataclass

import numpy as np

from ...formats import views
from ...formats.tensors import Shape, Tensor
from ...quant.errors import FormatError, UnsupportedError
from .codes import dtype_of
from .keys import REMEDY
from .scaled import Block, Scaling

SCALE_DTYPES = ("F32", "F16", "BF16")


def grid(shape: Shape, block: Block) -> Shape:
    """The shape of the scales for weights of this shape."""
    return (*shape[:-2], -(-shape[-2] // block.height), -(-shape[-1] // block.width))


@dataclass(frozen=True)
class Parts:
    """The tensors whose names begin with `stem`. Each is removed from `tensors` as it is taken."""

    tensors: dict[str, Tensor]
    stem: str

    def __contains__(self, suffix: str) -> bool:
        return self.stem + suffix in self.tensors

    def error(self, code: str, suffix: str, cause: str) -> FormatError:
        cause = f"this tensor {cause}, so the weights are damaged, or not what their config says"
        return FormatError.of(code, self.stem + suffix, cause, "download both again")

    def take(self, suffix: str, dtypes: Collection[str], shape: Shape | None = None, *, rank: int = 0) -> Tensor:
        """`rank` is the least number of axes."""
        if (tensor := self.tensors.pop(self.stem + suffix, None)) is None:
            raise self.error("missing-tensor", suffix, "is missing")
        if dtype_of(tensor) not in dtypes:
            raise self.error("wrong-shape", suffix, f"is stored as {dtype_of(tensor)}, not {' or '.join(dtypes)}")
        if shape not in (None, tensor.shape) or len(tensor.shape) < rank or not tensor.size:
            raise self.error(
                "wrong-shape", suffix, f"has the shape {tensor.shape}" + (f", not {shape}" if shape else "")
            )
        return tensor

    def take_scales(self, suffix: str, shape: Shape, blocks: Iterable[Block]) -> tuple[Tensor, Block]:
        """Scales for one of the stated `blocks`, or else for each matrix, row or column, as their shape tells."""
        scales = self.take(suffix, (*SCALE_DTYPES, "F8_E4M3", "F8_E8M0", "U8"))
        height, width = shape[-2:]
        if len(shape) == 3 and scales.size == 1 and dtype_of(scales) in SCALE_DTYPES:  # one for a whole stack
            return views.stack([views.reshape(scales, (1, 1))] * shape[0]), Block(height, width)
        fitting = {
            Block(min(block.height, height), min(block.width, width))
            for block in blocks
            if grid(shape, block) == scales.shape
        }
        if len(fitting) > 1:
            raise UnsupportedError.of(
                "ambiguous-input", self.stem + suffix, "this tensor fits several of the config's block sizes", REMEDY
            )
        for block in fitting or (Block(height, width), Block(1, width), Block(height, 1)):
            full = grid(shape, block)
            if scales.shape in (full, full[:-1], full[:-2]) and scales.size == np.prod(full):
                return views.reshape(scales, full), block
        raise self.error(
            "wrong-shape", suffix, f"has the shape {scales.shape}, which fits no blocks of weights shaped {shape}"
        )

    def rescale(self, scales: Tensor, suffix: str, *, divide: bool) -> Tensor:
        """Applies a second level of scales, which has one for each matrix."""
        return Scaling(scales, *self.take_scales(suffix, scales.shape, ()), divide=divide).tensor()

    def take_g_idx(self, suffix: str, columns: int, count: int, width: int) -> Tensor | None:
        """The group of each column under act-order, or None if the groups simply follow one another."""
        groups = self.take(suffix, ("I32", "I64"), (columns,))
        numbers = groups.numpy()
        # compressed-tensors fills an order that it has not used with -1.
        if (numbers == -1).all() or (numbers == np.arange(columns) // width).all():
            return None
        if numbers.min() < 0 or numbers.max() >= count:
            raise self.error("damaged-file", suffix, f"names a group outside the {count} that have scales")
        return groups


def stems(tensors: dict[str, Tensor], suffix: str) -> list[Parts]:
    return [Parts(tensors, name.removesuffix(suffix)) for name in tensors if name.endswith(suffix)]
