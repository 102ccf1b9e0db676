"""The rules of `--tensor-type` and `--tensor-type-file`: REGEX=TYPE."""

import re
from collections.abc import Collection, Iterator, Mapping
from pathlib import Path

from ..formats.text import read_text
from ..quant.errors import OptionError, warn
from ..quant.types import TensorType
from .recipe import Overrides, TypePattern
from .variant import Choice

# A pattern holds "=" only in a lookahead or a lookbehind.
_RULE = re.compile(r"((?:\(\?<?=|[^=])+)=(\w+)")
_COMMENT = re.compile(r"(?<!\(\?)#.*")
_SHOWN = 5


def split_rule(text: str) -> tuple[str, str]:
    if not (found := _RULE.fullmatch(_tightened(text))):
        cause = f"cannot read {text[:100]!r} as REGEX=TYPE, such as attn_v=q6_k"
        raise OptionError.of("bad-option", "--tensor-type", cause)
    return found[1], found[2]


def compile_rule(pattern: str, type: str) -> TypePattern:
    try:
        return TypePattern(re.compile(pattern, re.IGNORECASE), TensorType.parse(type))
    except (re.error, OverflowError, RecursionError) as error:
        cause = f"the tensor pattern {pattern[:100]!r} is not a regular expression: {error}"
        raise OptionError.of("bad-option", "--tensor-type", cause) from None


def read_rules(path: Path) -> Iterator[TypePattern]:
    """Rules stand between spaces or lines, as for llama-quantize. A # starts a comment."""
    for number, line in enumerate(read_text(path).split("\n"), 1):
        for word in _tightened(_COMMENT.sub("", line)).split():
            try:
                yield compile_rule(*split_rule(word))
            except OptionError as error:
                notice = error.notice
                raise OptionError.of(notice.code, path, f"line {number}: {notice.cause}", notice.remedy) from None


def warn_of_idle(overrides: Overrides, choices: Mapping[str, Choice], names: Collection[str] = ()) -> None:
    """Names the rules that decided no tensor's type. `names` are the tensors, if some have no choice yet."""
    used = {
        rule
        for name, choice in choices.items()
        if (rule := overrides.pattern_for(name)) and choice.reason.startswith(rule.reason)
    }
    idle = [rule for rule in overrides.patterns if rule not in used]
    if unmatched := [rule for rule in idle if not any(map(rule.pattern.search, names or choices))]:
        cause = f"{_listed(unmatched)} matches no tensor"
        warn("option-ignored", "--tensor-type", cause, "`ggufsmith inspect --tensor '*'` lists their names")
    if overruled := [rule for rule in idle if rule not in unmatched]:
        warn(
            "option-ignored",
            "--tensor-type",
            f"{_listed(overruled)} has no effect: what it matches is never quantized, or has its type from an earlier "
            "pattern or another option",
            "--dry-run gives each tensor's reason",
        )


def _tightened(text: str) -> str:
    return "=".join(part.strip() for part in text.split("="))


def _listed(rules: list[TypePattern]) -> str:
    shown = ", ".join(repr(f"{pattern.pattern}={type}") for pattern, type in rules[:_SHOWN])
    return shown if len(rules) <= _SHOWN else f"{shown} (and {len(rules) - _SHOWN} more)"
