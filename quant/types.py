"""ggml's tensor types. The table stands here because importing `gguf` would double the start-up time."""

from enum import Enum
from typing import Self

from .errors import OptionError


class TensorType(Enum):
    """A way to store numbers: its id in files, the values in one block, and the bytes of that block."""

    F32 = 0, 1, 4
    F16 = 1, 1, 2
    Q4_0 = 2, 32, 18
    Q4_1 = 3, 32, 20
    Q5_0 = 6, 32, 22
    Q5_1 = 7, 32, 24
    Q8_0 = 8, 32, 34
    Q8_1 = 9, 32, 36
    Q2_K = 10, 256, 84
    Q3_K = 11, 256, 110
    Q4_K = 12, 256, 144
    Q5_K = 13, 256, 176
    Q6_K = 14, 256, 210
    Q8_K = 15, 256, 292
    IQ2_XXS = 16, 256, 66
    IQ2_XS = 17, 256, 74
    IQ3_XXS = 18, 256, 98
    IQ1_S = 19, 256, 50
    IQ4_NL = 20, 32, 18
    IQ3_S = 21, 256, 110
    IQ2_S = 22, 256, 82
    IQ4_XS = 23, 256, 136
    I8 = 24, 1, 1
    I16 = 25, 1, 2
    I32 = 26, 1, 4
    I64 = 27, 1, 8
    F64 = 28, 1, 8
    IQ1_M = 29, 256, 56
    BF16 = 30, 1, 2
    TQ1_0 = 34, 256, 54
    TQ2_0 = 35, 256, 66
    MXFP4 = 39, 32, 17
    NVFP4 = 40, 64, 36
    Q1_0 = 41, 128, 18
    Q2_0 = 42, 64, 18
    F8_E4M3 = 43, 1, 1

    block_size: int
    block_bytes: int

    def __new__(cls, id: int, block_size: int = 1, block_bytes: int = 1) -> Self:
        member = object.__new__(cls)
        member._value_ = id
        member.block_size = block_size
        member.block_bytes = block_bytes
        return member

    __hash__ = object.__hash__  # Enum's is written in Python, and types are looked up for every chunk

    def __str__(self) -> str:
        return self.name

    @classmethod
    def parse(cls, name: "str | TensorType") -> "TensorType":
        """The type called `name`, in any letter case."""
        try:
            return cls[str(name).upper()]
        except KeyError:
            raise OptionError.of(
                "unsupported-type", "", f"unknown tensor type {name!r}", f"choose from {', '.join(cls.__members__)}"
            ) from None

    @property
    def id(self) -> int:
        return int(self._value_)

    @property
    def is_quantized(self) -> bool:
        return self.block_size > 1

    @property
    def bits_per_weight(self) -> float:
        return 8 * self.block_bytes / self.block_size

    def holds(self, columns: int) -> bool:
        """Whether a row of this length is a whole number of blocks."""
        return columns % self.block_size == 0

    def nbytes(self, count: int) -> int:
        """The size of `count` values, which must fill whole blocks."""
        return count // self.block_size * self.block_bytes
