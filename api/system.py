"""What this installation runs on."""

from dataclasses import dataclass

from .quant import isa
from .quant.threads import thread_count


@dataclass(frozen=True)
class SystemInfo:
    version: str
    isa: str
    """The instruction set of the kernels in use."""
    available_isas: tuple[str, ...]
    threads: int


def info() -> SystemInfo:
    from importlib.metadata import version  # slow to import

    return SystemInfo(version("ggufsmith"), isa.active(), isa.available(), thread_count())
