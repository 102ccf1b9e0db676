"""Metadata values by the names of their types: string, bool, uint8 to float64, and with [] for an array of them."""

import json
import re
from collections.abc import Mapping
from typing import Any

import numpy as np

from ...quant.errors import OptionError
from ..metadata import Value, plain
from . import spec
from .writer import encode

_DTYPES = {dtype.name: dtype for dtype in spec.SCALARS.values()}
TYPES = ("string", *_DTYPES)
_BUILT_IN = {str: "string", bool: "bool", int: "uint32", float: "float32", list: "string[]", tuple: "array[]"}
# What a value of no stated type becomes: the first of these that can hold it.
_INFERRED = ("bool", "uint32", "int32", "int64", "uint64", "float32", "float64")
# llama.cpp reads some arrays of integers only as INT32.
_INFERRED_FOR_ARRAYS = ("string[]", *(name for name in _INFERRED if name != "uint32"))
_SURROGATE = re.compile(r"[\ud800-\udfff]")


class Argument(str):
    """Text from a command line. For a key of no known type, it is the number, flag or list that it spells, if any."""


def type_of(value: Value) -> str:
    if isinstance(value, np.generic | np.ndarray):
        return f"{value.dtype.name}{'[]' * value.ndim}"
    return _BUILT_IN[type(value)]


def text_of(metadata: Mapping[str, Value], key: str) -> str:
    """Empty if the key is missing, or holds something else."""
    return value if isinstance(value := metadata.get(key), str) else ""


def same(a: Value, b: Value) -> bool:
    """Whether two values are stored alike. So a NaN equals itself, and 1 does not equal 1.0."""
    return a == b if isinstance(a, list) and isinstance(b, list) else encode(a) == encode(b)


def is_utf8(value: Value) -> bool:
    """Whether no text in it holds a surrogate, which is how other bytes reach Python from a file or a command line."""
    if isinstance(value, tuple):
        return all(map(is_utf8, value))
    text = "".join(value) if isinstance(value, list) else value
    return not (isinstance(text, str) and _SURROGATE.search(text))


def convert(key: str, given: object, type: str | None) -> Value:
    """`given` as a value of `type`, or of the type that suits it. Unless a string is wanted, text is read as JSON."""
    if isinstance(given, str) and (type == "string" or (type is None and not isinstance(given, Argument))):
        return str(given)
    if isinstance(given, np.generic | np.ndarray):
        type, given = type or (given.dtype.name if given.dtype.name in _DTYPES else None), plain(given)
    try:
        data = json.loads(given) if isinstance(given, str) else given
        return _inferred(data) if type in (None, "array[]") else _typed(data, str(type))
    except (ValueError, ArithmeticError, RecursionError):
        if type is None and isinstance(given, str):
            return str(given)
        hint = ", written as a JSON list" if str(type).endswith("[]") else ""
        cause = f"{given!r:.60} does not fit {f'the type {type}' if type else 'any type of GGUF'}{hint}"
        raise OptionError.of(
            "bad-metadata", key, cause, f"to choose another type, name the key as {key}:TYPE"
        ) from None


def _inferred(data: Any, depth: int = 1) -> Value:
    is_array = isinstance(data, list | tuple)
    if is_array and data and depth < spec.MAX_DEPTH and all(isinstance(item, list | tuple) for item in data):
        return tuple(_inferred(item, depth + 1) for item in data)
    for type in _INFERRED_FOR_ARRAYS if is_array else _INFERRED:
        try:
            return _typed(data, type)
        except (ValueError, ArithmeticError):
            continue
    raise ValueError


def _typed(data: Any, name: str) -> Value:
    """A type of number takes one number or a list of them, since some keys may be either."""
    element, is_array = name.removesuffix("[]"), isinstance(data, list | tuple)
    items = list(data) if is_array else [data]
    if element == "string":
        if name == element or not is_array or not all(isinstance(item, str) for item in items):
            raise ValueError
        return items
    dtype = _DTYPES[element]
    allowed = {"b": (bool,), "f": (int, float)}.get(dtype.kind, (int,))
    if (name != element and not is_array) or not all(type(item) in allowed for item in items):
        raise ValueError
    with np.errstate(over="raise"):
        array = np.array(items, dtype)
    if dtype.kind in "iu" and array.tolist() != items:  # NumPy 1 wraps around, where NumPy 2 raises
        raise OverflowError
    if is_array:
        return array
    scalar: np.generic = array[0]
    return scalar.item() if element in _BUILT_IN.values() else scalar
