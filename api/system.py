"""What this installation runs on."""

from dataclasses import dataclass

from .quant import isa
from .quant.threads import thread_count
from .quant.version import VERSION


@dataclass(frozen=True)
class SystemInfo:
    version: str
    isa: str
    """The instruction set of the kernels in use."""
    available_isas: tuple[str, ...]
    threads: int


def info() -> SystemInfo:
    return SystemInfo(VERSION, isa.active(), isa.available(), thread_count())
