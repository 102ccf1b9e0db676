"""Reads a pickle as data. Nothing that it names is imported or called: a name stands for an entry of a given table.

Python's own unpickler, even with `find_class` overridden, allocates what the file claims and lets it set attributes.
"""

import pickletools
from collections.abc import Callable, Mapping
from typing import Any

from ..quant.errors import GGUFSmithError, UnsupportedError
from .cursor import Cursor

# A state dict takes about 30 for each tensor.
MAX_INSTRUCTIONS = 2_000_000
_MAX_ARGUMENTS = 8
_WHAT = "the pickle"
_LONGEST_NAME = 256
_CONSTANTS = {"NONE": None, "NEWTRUE": True, "NEWFALSE": False}
_TUPLES = {"EMPTY_TUPLE": 0, "TUPLE1": 1, "TUPLE2": 2, "TUPLE3": 3}
_LITERALS = frozenset(
    {"BININT", "BININT1", "BININT2", "LONG1", "BINFLOAT", "BINUNICODE", "SHORT_BINUNICODE"}
    | {"BINSTRING", "SHORT_BINSTRING", "BINBYTES", "SHORT_BINBYTES"}
)


def load(cursor: Cursor, names: Mapping[str, Any], persistent: Callable[[Any], Any] = lambda key: key) -> Any:
    """The pickle at the cursor. `names` has what each `module.name` may stand for; any other is refused."""
    unpickler = _Unpickler(cursor, names, persistent)
    try:
        for count, (opcode, argument, _) in enumerate(pickletools.genops(unpickler)):  # type: ignore[arg-type]
            if count == MAX_INSTRUCTIONS:
                raise cursor.error(
                    "over-limit",
                    f"its pickle is past the limit of {MAX_INSTRUCTIONS:,} instructions",
                    "save only the model's state_dict, or use safetensors",
                )
            unpickler.step(opcode.name, argument)
        return unpickler.stack.pop()
    except GGUFSmithError:
        raise
    except (ValueError, TypeError, LookupError, AttributeError):
        raise cursor.damaged(f"the pickle makes no sense near offset {cursor.position:,}") from None


class _Unpickler:
    def __init__(self, cursor: Cursor, names: Mapping[str, Any], persistent: Callable[[Any], Any]) -> None:
        self.cursor = cursor
        self.names = names
        self.persistent = persistent
        self.stack: list[Any] = []
        self.marked: list[list[Any]] = []
        self.memo: dict[int, Any] = {}

    def read(self, count: int) -> bytes:
        return self.cursor.take(count, _WHAT)

    def readline(self) -> bytes:
        line = b""
        while len(line) < _LONGEST_NAME and not line.endswith(b"\n"):
            line += self.read(1)
        return line

    def step(self, opcode: str, argument: Any) -> None:
        match opcode:
            case "BINPUT" | "LONG_BINPUT" | "MEMOIZE":
                self.memo[len(self.memo) if argument is None else argument] = self.stack[-1]
            case "MARK":
                self.marked.append(self.stack)
                self.stack = []
            case "APPEND" | "APPENDS" | "ADDITEMS":
                items = self._pop(1) if opcode == "APPEND" else self._pop_marked()
                self.stack[-1].extend(items)
            case "SETITEM" | "SETITEMS":
                items = self._pop(2) if opcode == "SETITEM" else self._pop_marked()
                self.stack[-1].update(_entries(items))
            case "BUILD":
                self.stack.pop()  # attributes, such as a state dict's version numbers
            case "PROTO" | "FRAME" | "STOP":
                pass
            case _:
                value = self._value(opcode, argument)
                self.stack.append(value)

    def _value(self, opcode: str, argument: Any) -> Any:
        if opcode in _LITERALS:
            return argument
        if opcode in _CONSTANTS:
            return _CONSTANTS[opcode]
        if opcode in _TUPLES:
            return tuple(self._pop(_TUPLES[opcode]))
        match opcode:
            case "BINGET" | "LONG_BINGET":
                return self.memo[argument]
            case "TUPLE":
                return tuple(self._pop_marked())
            case "EMPTY_LIST" | "EMPTY_SET":
                return []
            case "EMPTY_DICT":
                return {}
            case "GLOBAL" | "STACK_GLOBAL":
                return self._named(".".join(argument.split(" ") if argument else self._pop(2)))
            case "BINPERSID":
                return self.persistent(self.stack.pop())
            case "REDUCE":
                function, arguments = self._pop(2)
                if len(arguments) <= _MAX_ARGUMENTS:
                    return function(*arguments)
        raise self.cursor.error(
            "unsupported-format",
            f"damaged, or not plain data: the pickle uses the instruction {opcode}",
            "save only the model's state_dict, or use safetensors",
        )

    def _named(self, name: str) -> Any:
        if name not in self.names:
            raise UnsupportedError.of(
                "unsafe-input",
                self.cursor.source.name,
                f"refers to the code {name[:80]!r}, and no code from a file is run",
                "save only the model's state_dict, or use safetensors",
            )
        return self.names[name]

    def _pop(self, count: int) -> list[Any]:
        return [self.stack.pop() for _ in range(count)][::-1]

    def _pop_marked(self) -> list[Any]:
        items, self.stack = self.stack, self.marked.pop()
        return items


def _entries(items: list[Any]) -> dict[Any, Any]:
    """Only the entries under a string or a small integer, since hashing a nested key can take for ever."""
    pairs = zip(items[::2], items[1::2], strict=True)
    return {key: value for key, value in pairs if type(key) is str or (type(key) is int and abs(key) < 1 << 60)}
