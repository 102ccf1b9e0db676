"""FP8 weights, each beside its scales: `weight_scale_inv` (DeepSeek, transformers) or `weight_scale` (fbgemm, vLLM).

Whatever their names say, both are factors to multiply by.
"""

from dataclasses import dataclass
from typing import Self

from ...formats.tensors import Tensor
from .codes import FLOAT8, dtype_of
from .parts import Parts, Settings, sizes
from .scaled import Block, Scaling


@dataclass(frozen=True)
class Float8:
    blocks: tuple[Block, ...]

    @classmethod
    def read(cls, settings: Settings) -> Self:
        stated = settings.get("weight_block_size")
        return cls(() if stated is None else (Block(*sizes(stated, "weight_block_size", 2)),))

    def decode(self, tensors: dict[str, Tensor]) -> None:
        for name in [name for name, tensor in tensors.items() if dtype_of(tensor) in FLOAT8]:
            parts = Parts(tensors, name)
            codes = parts.take("", FLOAT8, rank=2)
            scales, block = parts.take_scales("_scale" if "_scale" in parts else "_scale_inv", codes.shape, self.blocks)
            tensors[name] = Scaling(codes, scales, block).tensor()
