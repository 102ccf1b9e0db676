"""Which tensors depart from their mix's base type: llama-quantize's choices, as a table. The first rule to fit wins."""

import re
from collections.abc import Callable
from dataclasses import dataclass
from typing import NamedTuple

from ..architectures.architecture import Architecture
from ..architectures.roles import Role
from ..quant.types import TensorType as T
from .mixes import MIXES, Mix


@dataclass(frozen=True)
class Traits:
    """All that the rules ask about a model."""

    architecture: Architecture
    is_70b: bool
    experts: int
    queries_per_key: int
    has_imatrix: bool


@dataclass(frozen=True)
class Site:
    """All that they ask about a tensor. It is number `index` of the `count` in its role."""

    model: Traits
    name: str
    role: Role
    shape: tuple[int, ...]
    mix: Mix
    index: int
    count: int


class When(NamedTuple):
    text: str
    holds: Callable[[Site], bool]

    def __and__(self, other: "When") -> "When":
        return When(f"{self.text}, {other.text}", lambda site: self.holds(site) and other.holds(site))


def _first(count: int) -> When:
    return When(f"first {count} layers", lambda s: s.index < count)


def _is_small(s: Site) -> bool:
    pattern = s.model.architecture.quantizing.as_q8_0
    return bool(pattern and re.search(pattern, s.name))


def _is_sensitive(s: Site) -> bool:
    eighth = s.count // 8
    return s.index < eighth or s.index >= 7 * s.count // 8 or (s.index - eighth) % 3 == 2


ALWAYS = When("all", lambda _: True)
SENSITIVE = When("outer eighths and every third layer", _is_sensitive)
FIRST_EIGHTH = When("first eighth of the layers", lambda s: s.index < s.count // 8)
FIRST_SIXTEENTH = When("first sixteenth of the layers", lambda s: s.index < s.count // 16)
INNER = When("inner layers", lambda s: s.count // 8 <= s.index < 7 * s.count // 8)
GROUPED = When("4 or more queries a key", lambda s: s.model.queries_per_key >= 4)
FOUR_EXPERTS = When("4 or more experts", lambda s: s.model.experts >= 4)
EIGHT_EXPERTS = When("8 experts", lambda s: s.model.experts == 8)
LARGE = When("a 70B model", lambda s: s.model.is_70b)
FALCON = When("Falcon", lambda s: s.model.architecture.quantizing.falcon_rules)
NOT_FALCON = When("not Falcon", lambda s: not FALCON.holds(s))
SMALL = When("small in {architecture}", _is_small)
IMATRIX = When("with an imatrix", lambda s: s.model.has_imatrix)
NO_IMATRIX = When("no imatrix", lambda s: not s.model.has_imatrix)
STACKED = When("stacked experts", lambda s: "_exps." in s.name or "_chexps." in s.name)
AWKWARD_ROWS = When("rows that are not whole blocks", lambda s: not s.mix.base.holds(s.shape[-1]))

_IQ1 = {"IQ1_S", "IQ1_M"}
_IQ2_SMALL = {"IQ2_XXS", "IQ2_XS"}
_IQ2_LARGE = {"IQ2_S", "IQ2_M"}
_IQ3 = {"IQ3_XXS", "IQ3_XS", "IQ3_S", "IQ3_M"}
_IQ4 = {"IQ4_NL", "IQ4_XS"}
LOW_BIT = _IQ1 | _IQ2_SMALL | _IQ2_LARGE
_EVERY = set(MIXES)

Rule = tuple[set[str], When, T]

_MXFP4: list[Rule] = [({"MXFP4_MOE"}, STACKED, T.MXFP4), ({"MXFP4_MOE"}, ALWAYS, T.Q8_0)]
_QUERY_AND_KEY: list[Rule] = [({"IQ3_XS"}, ALWAYS, T.IQ3_XXS), ({"IQ3_XXS"}, ALWAYS, T.IQ2_S)]

RULES: dict[Role, list[Rule]] = {
    Role.OUTPUT: [
        ({"MXFP4_MOE", "Q8_0"}, ALWAYS, T.Q8_0),
        (_EVERY, FALCON, T.Q8_0),
        (_EVERY, AWKWARD_ROWS, T.Q8_0),
        (LOW_BIT | {"IQ3_XXS"}, ALWAYS, T.Q5_K),
        (_EVERY, ALWAYS, T.Q6_K),
    ],
    Role.EMBEDDING: [
        *_MXFP4,
        (_IQ1 | _IQ2_SMALL, ALWAYS, T.Q2_K),
        (_IQ2_LARGE | {"IQ3_XXS"}, ALWAYS, T.IQ3_S),
        ({"TQ1_0", "TQ2_0", "Q2_0"}, ALWAYS, T.Q4_K),
    ],
    Role.VALUE: [
        *_MXFP4,
        (LOW_BIT, GROUPED, T.Q4_K),
        (LOW_BIT, FOUR_EXPERTS, T.Q4_K),
        (_IQ2_LARGE, ALWAYS, T.IQ3_S),
        (LOW_BIT, ALWAYS, T.Q2_K),
        (_EVERY, EIGHT_EXPERTS, T.Q8_0),
        ({"Q4_K_M", "Q5_K_M"}, SENSITIVE, T.Q6_K),
        ({"Q2_K", "Q3_K_S", "Q3_K_M", "Q4_K_S", "Q4_K_M", "IQ3_M"}, LARGE, T.Q5_K),
        (_IQ3 | {"Q2_K_S"}, LARGE & GROUPED, T.Q5_K),
        (_IQ3 | {"Q2_K", "Q2_K_S"}, GROUPED, T.Q4_K),
        (_IQ4, GROUPED, T.Q5_K),
        ({"Q2_K"}, ALWAYS, T.Q3_K),
        ({"IQ3_XXS"}, NO_IMATRIX, T.IQ3_S),
        ({"Q3_K_M"}, _first(2), T.Q5_K),
        ({"Q3_K_M", "IQ3_M"}, ALWAYS, T.Q4_K),
        ({"Q3_K_L"}, ALWAYS, T.Q5_K),
        ({"Q4_K_S"}, _first(4), T.Q5_K),
    ],
    Role.KEY: [*_MXFP4, (LOW_BIT, EIGHT_EXPERTS, T.Q4_K), (_EVERY, EIGHT_EXPERTS, T.Q8_0), *_QUERY_AND_KEY],
    Role.QUERY: [*_MXFP4, *_QUERY_AND_KEY],
    Role.ATTENTION_OUTPUT: [
        *_MXFP4,
        (LOW_BIT, EIGHT_EXPERTS, T.Q5_K),
        (_IQ1, ALWAYS, T.IQ2_XXS),
        (_IQ2_LARGE, ALWAYS, T.IQ3_S),
        ({"Q3_K_L"}, FALCON, T.Q4_K),
        ({"Q2_K", "Q3_K_S", "Q3_K_M", "Q4_K_S", "Q4_K_M"} | _IQ3 | _IQ4, EIGHT_EXPERTS & NOT_FALCON, T.Q5_K),
        ({"Q3_K_L"}, EIGHT_EXPERTS, T.Q3_K),
        ({"Q2_K"}, NOT_FALCON, T.Q3_K),
        ({"IQ3_XXS"}, NOT_FALCON, T.IQ3_S),
        ({"Q3_K_M", "IQ3_M"}, NOT_FALCON, T.Q4_K),
        ({"Q3_K_L"}, ALWAYS, T.Q5_K),
    ],
    Role.DOWN: [
        *_MXFP4,
        (_IQ2_LARGE, FIRST_EIGHTH, T.IQ3_S),
        (LOW_BIT, FIRST_EIGHTH, T.Q2_K),
        ({"Q2_K"}, ALWAYS, T.Q3_K),
        ({"Q2_K_S", "IQ3_M"}, FIRST_EIGHTH, T.Q4_K),
        ({"IQ3_M"}, EIGHT_EXPERTS & SENSITIVE, T.Q4_K),
        ({"IQ3_XXS"}, NO_IMATRIX & FIRST_EIGHTH, T.Q4_K),
        ({"IQ3_XXS"}, NO_IMATRIX, T.Q3_K),
        ({"Q3_K_M"}, FIRST_SIXTEENTH, T.Q5_K),
        ({"Q3_K_M"}, NOT_FALCON, T.Q4_K),
        ({"Q3_K_M"}, SENSITIVE, T.Q4_K),
        ({"Q3_K_L"}, FALCON, T.Q4_K),
        ({"Q3_K_L"}, ALWAYS, T.Q5_K),
        ({"Q4_K_M"}, FALCON & FIRST_SIXTEENTH, T.Q6_K),
        ({"Q4_K_M"}, FALCON & SENSITIVE, T.Q5_K),
        ({"Q4_K_M", "Q5_K_M"}, SENSITIVE, T.Q6_K),
        ({"Q4_K_S"}, NOT_FALCON & FIRST_EIGHTH, T.Q5_K),
        (_IQ4, NO_IMATRIX & FIRST_EIGHTH, T.Q5_K),
        ({"Q4_0"}, IMATRIX & FIRST_EIGHTH, T.Q4_1),
        ({"Q5_0"}, IMATRIX & FIRST_EIGHTH, T.Q5_1),
    ],
    Role.GATE: [*_MXFP4, ({"IQ3_XS"}, INNER, T.IQ3_XXS)],
    Role.UP: [*_MXFP4, ({"IQ3_XS"}, INNER, T.IQ3_XXS)],
    Role.OTHER: [(_EVERY, SMALL, T.Q8_0), *_MXFP4],
}


def choose(site: Site) -> tuple[T, str]:
    """The type of a tensor, and the reason for it."""
    for mixes, when, type in RULES[site.role]:
        if site.mix.name in mixes and when.holds(site):
            reason = when.text.format(architecture=site.model.architecture.name)
            return type, f"{site.role.name.lower().replace('_', ' ')}: {reason}"
    return site.mix.base, "base type"
