"""How much work calibration does, and what that takes. Nothing here imports torch."""

from dataclasses import dataclass
from typing import Literal, TypeAlias, get_args

Effort: TypeAlias = Literal["quick", "full"]
"""`quick` has no backward pass, does not correct experts, and tries a quarter of the scales."""
EFFORTS: tuple[Effort, ...] = get_args(Effort)


@dataclass(frozen=True)
class CalibrationCost:
    """What a dry run expects calibration to take on this machine."""

    memory: int
    """In bytes, at the peak."""
    scratch: int
    """In bytes, on the output's disk, beside the output itself."""
    seconds: float
    """A rough figure."""
