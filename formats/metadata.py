"""Metadata values. The Python type of a value decides its type in a file, so reading and writing lose nothing.

| Python                | GGUF                      |
| --------------------- | ------------------------- |
| str, bool, int, float | STRING, BOOL, UINT32, F32 |
| a NumPy scalar        | its own type              |
| a NumPy vector        | an array of its type      |
| list                  | an array of strings       |
| tuple                 | an array of arrays        |

Bytes that are not UTF-8 survive in strings as surrogate escapes.
"""

from collections.abc import Mapping
from typing import Any, TypeAlias

import numpy as np
from numpy.typing import NDArray

Value: TypeAlias = "str | bool | int | float | np.generic | NDArray[Any] | list[str] | tuple[Value, ...]"
Metadata: TypeAlias = dict[str, Value]


def plain(value: Value) -> Any:
    """The value in built-in types alone, as JSON would hold it."""
    if isinstance(value, np.generic | np.ndarray):
        return value.tolist()
    if isinstance(value, tuple):
        return [plain(item) for item in value]
    return value


def whole_number(metadata: Mapping[str, Value], key: str, default: int = 0) -> int:
    """An integer of any width; of one that varies by layer, the first layer's."""
    value = plain(metadata.get(key, default))
    if isinstance(value, list) and value:
        value = value[0]
    return value if isinstance(value, int) else default
