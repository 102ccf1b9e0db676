"""Checks the arguments of the public functions against their annotations, before any work begins."""

import inspect
import numbers
import os
import re
from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from contextlib import suppress
from decimal import Decimal
from functools import wraps
from types import NoneType, UnionType
from typing import Any, Literal, ParamSpec, TypeAlias, TypeVar, Union, get_args, get_origin

import numpy as np

from .quant.errors import OptionError

P = ParamSpec("P")
T = TypeVar("T")

Size: TypeAlias = int | float | str
"""Bytes, or text with a unit: K, M, G and T count in thousands, as llama.cpp does; KiB to TiB in 1024s."""

_NOUNS: dict[object, str] = {
    NoneType: "None",
    bool: "True or False",
    int: "a whole number",
    float: "a number",
    str: "a string",
    os.PathLike: "a path",
    Callable: "a function",
    Mapping: "a dict",
}


class _Mismatch(Exception):
    pass


def checked(function: Callable[P, T]) -> Callable[P, T]:
    """Refuses an argument of the wrong kind with an OptionError that names it.

    The function gets plain values: Python's numbers for NumPy's, and a tuple for any iterable.
    """
    signature = inspect.signature(function)

    @wraps(function)
    def call(*args: P.args, **kwargs: P.kwargs) -> T:
        bound = signature.bind(*args, **kwargs)
        for name, value in bound.arguments.items():
            parameter = signature.parameters[name]
            if value is None and parameter.default in (False, ()):
                value = parameter.default
            try:
                bound.arguments[name] = _as(parameter.annotation, value)
            except _Mismatch:
                cause = f"it must be {_described(parameter.annotation)}, not {value!r:.80}"
                raise OptionError.of("bad-option", name, cause) from None
        return function(*bound.args, **bound.kwargs)

    return call


def listed(value: object) -> tuple[Any, ...]:
    """An argument that takes one item or several. A string is one item."""
    if value is None:
        return ()
    return tuple(value) if isinstance(value, Collection) and not isinstance(value, str) else (value,)


def size_in_bytes(size: Size) -> int:
    if not isinstance(size, str):
        count = int(size) if 0 < size < 2**63 else 0
    elif found := re.fullmatch(r"(\d{1,18}(?:\.\d{1,18})?) ?(?:([KMGT])(I)?)?B?", size.strip().upper()):
        count = int(Decimal(found[1]) * (1024 if found[3] else 1000) ** " KMGT".index(found[2] or " "))
    else:
        count = 0
    if not count:
        raise OptionError.of("bad-option", "", f"{size!r:.80} is not a positive size such as 500M, 4.5G or 2GiB")
    return count


def _as(annotation: Any, value: Any) -> Any:
    kind, parts = get_origin(annotation) or annotation, get_args(annotation)
    if kind in (Union, UnionType):
        # A value keeps its own type where that is allowed, so that 2.0 stays a float.
        for option in sorted(parts, key=lambda option: option is not type(value)):
            with suppress(_Mismatch):
                return _as(option, value)
        raise _Mismatch
    if kind is Mapping and isinstance(value, Mapping):
        return {_as(parts[0], key): _as(parts[1], item) for key, item in value.items()}
    if kind in (Sequence, Collection):
        _require(isinstance(value, Iterable) and not isinstance(value, str | bytes))
        return tuple(_as(parts[0], item) for item in value)
    if kind is Literal:
        _require(isinstance(value, str) and value in parts)
    elif kind is bool:
        _require(isinstance(value, numbers.Integral | np.bool_) and value in (0, 1))
        return bool(value)
    elif kind in (int, float):
        _require(isinstance(value, numbers.Real) and not isinstance(value, bool) and (kind is float or value % 1 == 0))
        return kind(value)
    elif kind in _NOUNS:
        _require(isinstance(value, kind))
    return value


def _require(condition: bool) -> None:
    if not condition:
        raise _Mismatch


def _described(annotation: Any) -> str:
    kind, parts = get_origin(annotation) or annotation, get_args(annotation)
    if kind in (Union, UnionType):
        return " or ".join(dict.fromkeys(_described(part) for part in parts if part is not NoneType))
    if kind is Literal:
        return "one of " + ", ".join(map(repr, parts))
    if kind in (Sequence, Collection):
        return f"a list, each item {_described(parts[0])}"
    if kind is Mapping:
        return f"a dict, each key {_described(parts[0])} and each value {_described(parts[1])}"
    return _NOUNS.get(kind, "anything")
