"""The rules of `--tensor-type` and `--tensor-type-file`: REGEX=TYPE."""

import re
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import TypeAlias

from ..formats.text import read_text
from ..quant.errors import OptionError, warn
from ..quant.types import TensorType
from .selection import Choice, Recipe, pattern_reason

Rule: TypeAlias = tuple[re.Pattern[str], TensorType]

# A pattern holds "=" only in a lookahead or a lookbehind.
_RULE = re.compile(r"((?:\(\?<?=|[^=])+)=(\w+)")
_COMMENT = re.compile(r"(?<!\(\?)#.*")
_SHOWN = 5


def split_rule(text: str) -> tuple[str, str]:
    if not (found := _RULE.fullmatch(_tightened(text))):
        raise OptionError(f"cannot read {text[:100]!r} as REGEX=TYPE, such as attn_v=q6_k")
    return found[1], found[2]


def compile_rule(pattern: str, type: str) -> Rule:
    try:
        return re.compile(pattern, re.IGNORECASE), TensorType.parse(type)
    except (re.error, OverflowError, RecursionError) as error:
        raise OptionError(f"the tensor pattern {pattern[:100]!r} is not a regular expression: {error}") from None


def read_rules(path: Path) -> Iterator[Rule]:
    """Rules stand between spaces or lines, as for llama-quantize. A # starts a comment."""
    for number, line in enumerate(read_text(path).split("\n"), 1):
        for word in _tightened(_COMMENT.sub("", line)).split():
            try:
                yield compile_rule(*split_rule(word))
            except OptionError as error:
                raise OptionError(f"{path}, line {number}: {error}") from None


def warn_of_idle(recipe: Recipe, choices: Mapping[str, Choice]) -> None:
    """Names the rules that decided no tensor's type."""
    if recipe.patterns and not recipe.mix.base.is_quantized:
        warn(f"--tensor-type has no effect with {recipe.mix.name}, as in llama-quantize; start from a quantized type")
        return
    used = {
        asked
        for name, choice in choices.items()
        if (asked := recipe.pattern_for(name)) and choice.reason.startswith(asked[1])
    }
    idle = [(pattern, type) for pattern, type in recipe.patterns if (type, pattern_reason(pattern)) not in used]
    unmatched = [rule for rule in idle if not any(map(rule[0].search, choices))]
    if unmatched:
        warn(f"--tensor-type {_listed(unmatched)} matches no tensor; `ggufsmith inspect` lists their names")
    if overruled := [rule for rule in idle if rule not in unmatched]:
        warn(
            f"--tensor-type {_listed(overruled)} has no effect: what it matches is never quantized, or has its type "
            "from an earlier pattern or another option; --dry-run gives each tensor's reason"
        )


def _tightened(text: str) -> str:
    return "=".join(part.strip() for part in text.split("="))


def _listed(rules: list[Rule]) -> str:
    shown = ", ".join(repr(f"{pattern.pattern}={type}") for pattern, type in rules[:_SHOWN])
    return shown if len(rules) <= _SHOWN else f"{shown} (and {len(rules) - _SHOWN} more)"
