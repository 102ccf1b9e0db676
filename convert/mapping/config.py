"""Reads config.json into a family's dataclass, whose fields have transformers' names and defaults."""

import re
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import MISSING, dataclass, fields
from types import UnionType
from typing import Any, ClassVar, Self, TypeVar, get_args, get_origin, get_type_hints

from ...quant.errors import FormatError, GGUFSmithError, UnsupportedError, warn
from . import harmless

FILENAME = "config.json"
# As many as llama.cpp loads.
MAX_LAYERS = MAX_EXPERTS = 512
# Besides zero, what the 32-bit numbers of a model file can hold. No setting is negative.
_RANGES = {int: (1, 2**31 - 1), float: (1e-37, 1e38)}
_MAX_NAMED = 20
# Longer names are not matched against patterns, which could take minutes.
_MAX_NAME_LENGTH = 100

S = TypeVar("S", bound="Config")


@dataclass(frozen=True, kw_only=True)
class Config:
    ALIASES: ClassVar[Mapping[str, tuple[str, ...]]] = {}
    """Other spellings of a field's name."""
    FIXED: ClassVar[dict[str, object]] = {}
    """Settings that the runtime has built in, each with the value, or tuple of values, that agrees with it."""
    STATED_AS: ClassVar[Mapping[str, str]] = {}
    """For a property that fills in a default, the field that states it outright."""
    HARMLESS: ClassVar[tuple[str, ...]] = tuple(harmless.KEYS)
    """Patterns for the keys that are no field, and that leave the output as it is. A class adds to its bases'."""
    ASSUMED: ClassVar[Mapping[str, object]] = {"is_encoder_decoder": False, "tie_encoder_decoder": False}
    """Keys that transformers ignores, each with the values that agree with its code. A class adds to its bases'."""

    @classmethod
    def read(cls, raw: Mapping[str, Any]) -> Self:
        """A key that is absent takes its default. So does a null, unless the field allows None."""
        hints = get_type_hints(cls)
        values = {}
        for field in fields(cls):
            hint = hints[field.name]
            spellings = [name for name in (field.name, *cls.ALIASES.get(field.name, ())) if name in raw]
            if stated := [name for name in spellings if raw[name] is not None]:
                values[field.name] = checked(stated[0], raw[stated[0]], hint)
            elif spellings and type(None) in get_args(hint):
                values[field.name] = None
            elif field.default is MISSING and field.default_factory is MISSING:
                raise invalid(f"{field.name} is missing")
        return cls(**values)

    def warn_of_unknown_keys(self, raw: Mapping[str, Any], prefix: str = "") -> None:
        """`raw` is what this config was read from. Other code than transformers' may obey any key in it."""
        if unknown := [f"{prefix + name!r:.60} = {value!r:.40}" for name, value in self.unknown_keys(raw).items()]:
            more = f" and {len(unknown) - _MAX_NAMED} more" if len(unknown) > _MAX_NAMED else ""
            warn(
                "unknown-config-key",
                FILENAME,
                f"ignoring {', '.join(unknown[:_MAX_NAMED])}{more}, unknown for this architecture",
                "if the model depends on that, the file will compute something else",
            )

    def unknown_keys(self, raw: Mapping[str, Any]) -> dict[str, Any]:
        """The entries that are neither read nor known to be harmless. A null or empty one states nothing."""
        bases = [vars(base) for base in reversed(type(self).__mro__)]
        patterns = re.compile("|".join(pattern for base in bases for pattern in base.get("HARMLESS", ())))
        assumed = {name: value for base in bases for name, value in base.get("ASSUMED", {}).items()}
        # Of two spellings that disagree, one has been ignored.
        assumed |= {alias: getattr(self, name) for name, aliases in self.ALIASES.items() for alias in aliases}
        read = {field.name for field in fields(self)}
        return {
            name: value
            for name, value in raw.items()
            if name not in read
            and value not in (None, [], {}, *_choices(assumed.get(name)))
            and not (len(name) <= _MAX_NAME_LENGTH and patterns.fullmatch(name))
        }

    def unknown_keys_in(self, section: str, raw: Mapping[str, Any] | None) -> dict[str, Any]:
        """The same for a config that is one section of another."""
        return {f"{section}.{name}": value for name, value in self.unknown_keys(raw or {}).items()}

    def require(self, **allowed: object) -> None:
        """Refuses settings that the runtime would ignore, giving a file that loads and computes something else."""
        for name, wanted in allowed.items():
            choices = _choices(wanted)
            if (value := getattr(self, name)) not in choices:
                listed = " or ".join(map(repr, choices))
                raise unsupported(f"{name} is {value!r}", f"for this architecture the runtime has only {listed}")

    def require_positive(self, *names: str) -> None:
        for name in names:
            if (value := getattr(self, name)) <= 0:
                raise invalid(f"{name} is {value}", "it must be positive")

    def require_at_most(self, name: str, limit: int) -> None:
        if (value := getattr(self, name)) > limit:
            raise unsupported(f"{name} is {value}", f"it can be at most {limit}")

    def require_multiple(self, name: str, of: int) -> None:
        if (value := getattr(self, name)) % of:
            raise invalid(f"{name} is {value}", f"it must be a multiple of {of}")


@dataclass(frozen=True, kw_only=True)
class TextConfig(Config):
    """The config of a model that has a vocabulary."""

    vocab_size: int

    @property
    def lacks_head(self) -> bool:
        """Whether this is a decoder that was saved with no way to predict tokens."""
        return False

    @property
    def tokenizer_settings(self) -> dict[str, Any]:
        """What the vocabulary's reader needs to know, even where config.json leaves it to a default."""
        return {}


def invalid(cause: str, remedy: str = "") -> FormatError:
    return FormatError.of("bad-config", FILENAME, cause, remedy)


def unsupported(cause: str, remedy: str = "") -> UnsupportedError:
    return UnsupportedError.of("unsupported-config", FILENAME, cause, remedy)


@contextmanager
def stated_in(filename: str, section: str = "") -> Iterator[None]:
    """Makes refusals name the place of settings that are not at the top of config.json."""
    try:
        yield
    except GGUFSmithError as error:
        notice = error.notice
        cause = f"in {section}, {notice.cause}" if section else notice.cause
        raise type(error).of(notice.code, filename, cause, notice.remedy) from None


def read_section(kind: type[S], section: str, raw: Mapping[str, Any] | None) -> S:
    """A dictionary of settings within config.json, once it is known to be one that llama.cpp can run."""
    with stated_in(FILENAME, section):
        config = kind.read(raw or {})
        config.require(**config.FIXED)
        return config


def _choices(wanted: object) -> tuple[object, ...]:
    return wanted if isinstance(wanted, tuple) else (wanted,)


def checked(name: str, value: Any, hint: Any) -> Any:
    """`value` as the annotated type. JSON has one kind of number, so 1 and 1.0 are both an int and a float."""
    options = get_args(hint) if isinstance(hint, UnionType) else (hint,)
    is_number = type(value) in (int, float)
    for option in options:
        kind = get_origin(option) or option
        if kind in (int, float):
            if is_number and not (value == 0 or _RANGES[kind][0] <= value <= _RANGES[kind][1]):
                raise invalid(f"{name} is {value!r:.60}, which is negative or out of range")
            if is_number and (kind is float or value == int(value)):
                return kind(value)
        elif kind is list and isinstance(value, list):
            return [checked(name, item, get_args(option)[0]) for item in value]
        elif kind is Any or isinstance(value, kind):
            return value
    raise invalid(f"{name} is {value!r:.60}", f"expected {getattr(options[0], '__name__', hint)}")
