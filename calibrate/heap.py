"""glibc keeps freed memory in pieces that later work cannot use, and so would grow with the layers and the experts."""

import ctypes
import sys


def release_freed_memory() -> None:
    if sys.platform == "linux" and hasattr(libc := ctypes.CDLL(None), "malloc_trim"):
        libc.malloc_trim(0)


def release_after(expert: int) -> None:
    """Now and then, as what is given back must be faulted in again."""
    if expert % 64 == 63:
        release_freed_memory()
