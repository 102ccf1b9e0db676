"""Chooses the kernels for this CPU's instruction set. All of them give the same bytes; they differ only in speed."""

import os
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from functools import cache
from importlib import import_module
from importlib.util import find_spec
from typing import Any, NamedTuple, Protocol, cast

from numpy.typing import NDArray

from .errors import OptionError

_NAMES = ("baseline", "avx2", "avx512")
_Array = NDArray[Any]
_forced: str | None = None


class Weighting(NamedTuple):
    """The importance of the columns, for rows that run through a stack of matrices, such as experts."""

    matrices: _Array
    """A row of float32 for each."""
    height: int = sys.maxsize
    skipped: int = 0
    """The rows of the first matrix that come before row 0."""


class Coder(Protocol):
    """A kernel bound to its settings (kernels/coders.pxi). Its rows are numbered from 0."""

    @property
    def capsule(self) -> object:
        """By which another extension runs it (kernels/row_coder.pxi)."""

    def __call__(self, source: _Array, target: _Array) -> int:
        """Returns the first row that it refuses, or -1."""


class Kernels(Protocol):
    """What kernels/module.pxi defines. Arrays are C-contiguous, and types are given by their ids."""

    def FloatConverter(self, kind: int, columns: int, target_kind: int, limit: float) -> Coder: ...

    def BlockQuantizer(
        self, kind: int, columns: int, importance: Weighting | None, type_id: int, search: int, min_distinct: int
    ) -> Coder: ...

    def GridQuantizer(
        self,
        kind: int,
        columns: int,
        importance: Weighting | None,
        type_id: int,
        codebook: object,
        candidates: _Array,
        effort: object,
    ) -> Coder: ...

    def ByteDecoder(
        self, columns: int, table: _Array, scales: _Array, scale_rows: _Array, run_length: int, dividing: bool
    ) -> Coder: ...

    def widen(self, source: _Array, kind: int, target: _Array) -> None: ...

    def decode(self, source: _Array, type_id: int, target: _Array) -> None: ...

    def decode_grid(self, source: _Array, type_id: int, codebook: object, target: _Array) -> None: ...

    def repack(self, blocks: _Array, type_id: int, records: _Array, packing: bool) -> None: ...

    def round_with_feedback(
        self, values: _Array, columns: int, type_id: int, factor: _Array, trials: _Array, codes: _Array, scales: _Array
    ) -> None: ...


@cache
def available() -> tuple[str, ...]:
    """The instruction sets that were built and that this CPU has, slowest first."""
    from .kernels.cpu import supports

    return tuple(name for name in _NAMES if supports(name) and find_spec(f"{__package__}.kernels.{name}"))


def active() -> str:
    """The instruction set in use: the one GGUFSMITH_ISA names, or else the fastest."""
    name = _forced or os.environ.get("GGUFSMITH_ISA") or available()[-1]
    if name not in available():
        cause = "is not available on this machine" if name in _NAMES else "is not an instruction set"
        raise OptionError.of(
            "bad-option", "GGUFSMITH_ISA", f"{name} {cause}", f"choose from {', '.join(available())}, or unset it"
        )
    return name


@contextmanager
def forced(name: str) -> Iterator[None]:
    """Makes every thread use one instruction set for a while, whatever GGUFSMITH_ISA says."""
    global _forced
    previous, _forced = _forced, name
    try:
        yield
    finally:
        _forced = previous


def kernels() -> Kernels:
    return _load(active())


@cache
def _load(name: str) -> Kernels:
    return cast(Kernels, import_module(f"{__package__}.kernels.{name}"))
