"""What wraps the public functions: a check of the arguments against their annotations, and the gathering of warnings.

Notices are written with the command line's flags. Called from Python, a function names its arguments instead.
"""

import inspect
import numbers
import os
import re
from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from contextlib import AbstractContextManager, suppress
from dataclasses import replace
from decimal import Decimal
from functools import partial, wraps
from types import NoneType, UnionType
from typing import Any, Literal, ParamSpec, TypeAlias, TypeVar, Union, cast, get_args, get_origin

import numpy as np

from .quant.errors import Notice, OptionError, collecting_warnings, worded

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

_ARGUMENTS = {"as": "as_family", "tensor-type": "tensor_types", "from": "from_source"}
"""For the flags that are not their arguments' names with hyphens."""
# A flag in a quoted value, or in a whole command, stays as it is; so does one that is part of a path.
_FLAG = re.compile(
    r"""
      `--(?P<quoted>[a-z-]+)(?:\ (?P<value>[^`\s]+))?`
    | `[^`]*` | (?<!\w)'[^']*'(?!\w) | "[^"]*"
    | (?<![^\s(])--(?P<bare>[a-z-]+)(?=[,;:.)]*(?:\s|$))
    """,
    re.VERBOSE,
)


class _Mismatch(Exception):
    pass


def checked(function: Callable[P, T]) -> Callable[P, T]:
    """Refuses an argument of the wrong kind with an OptionError that names it.

    The function gets plain values: Python's numbers for NumPy's, and a tuple for any iterable.
    """
    signature = inspect.signature(function)
    wording = partial(_naming_arguments, signature.parameters)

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
        with worded(wording):
            return function(*bound.args, **bound.kwargs)

    return call


def with_warnings(function: Callable[P, T]) -> Callable[P, T]:
    """Puts the warnings that a call gave into the `warnings` of its result."""

    @wraps(function)
    def call(*args: P.args, **kwargs: P.kwargs) -> T:
        with collecting_warnings() as given:
            result: Any = function(*args, **kwargs)
        return cast(T, replace(result, warnings=tuple(given)))

    return call


def naming_flags() -> AbstractContextManager[None]:
    """For the command line, whose users typed flags."""
    return worded(lambda notice: notice)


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


def _naming_arguments(parameters: Mapping[str, inspect.Parameter], notice: Notice) -> Notice:
    """Only flags that stand for one of these parameters are replaced. The others are some other program's."""

    def parameter_for(flag: str) -> inspect.Parameter | None:
        return parameters.get(_ARGUMENTS.get(flag, flag.replace("-", "_")))

    def spelled(found: re.Match[str]) -> str:
        if (parameter := parameter_for(found["quoted"] or found["bare"] or "")) is None:
            return found[0]
        value = True if parameter.default is False else found["value"]
        return f"`{parameter.name}`" if value is None else f"`{parameter.name}={value!r}`"

    named = parameter_for(notice.subject[2:]) if notice.subject.startswith("--") else None
    cause, remedy = (_FLAG.sub(spelled, text) for text in (notice.cause, notice.remedy))
    return replace(notice, subject=named.name if named else notice.subject, cause=cause, remedy=remedy)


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
