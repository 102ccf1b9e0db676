from collections.abc import Iterable

def unpack(data: bytes, at: int, count: int, found: list[str]) -> int:
    """Appends up to `count` strings to `found`, as far as they lie whole in `data`. Returns where the next starts."""

def pack(texts: Iterable[str]) -> bytes:
    """Surrogate escapes become the bytes that they stand for."""
