"""The model-written texts that serve when a user gives none, and how their kinds of passage are mixed."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from itertools import accumulate, chain
from pathlib import Path
from typing import NamedTuple

import numpy as np

from ..conversations import Conversation, conversation_of


class Kind(NamedTuple):
    share: float
    passages: list[str | Conversation]


@dataclass(frozen=True)
class BuiltInText:
    purpose: str
    chunks: int
    """How many are run unless the user says otherwise. The text fills them with any tokenizer."""

    @property
    def name(self) -> str:
        return f"built-in {self.purpose} text"

    def kinds(self) -> dict[str, Kind]:
        import tomllib

        tables = tomllib.loads(Path(__file__).with_name(f"{self.purpose}.toml").read_text(encoding="utf-8"))
        return {
            name: Kind(table["share"], [p if isinstance(p, str) else conversation_of(p) for p in table["passages"]])
            for name, table in tables.items()
        }

    def tokens(self, encode: Callable[[str | Conversation], list[int]], wanted: int) -> list[int]:
        kinds = self.kinds().values()
        return mix([list(map(encode, kind.passages)) for kind in kinds], [kind.share for kind in kinds], wanted)


CALIBRATION = BuiltInText("calibration", 32)
EVALUATION = BuiltInText("evaluation", 16)


def mix(kinds: Sequence[Sequence[list[int]]], shares: Sequence[float], wanted: int) -> list[int]:
    """At most `wanted` tokens. Each kind has its share of them while it lasts, with its passages spread evenly.

    Shares are counted in tokens, so a script that the tokenizer spells byte by byte does not crowd out the rest.
    """
    lengths = [sum(map(len, passages)) for passages in kinds]
    # A kind's n-th token is due at n / share, and those that are due first are taken.
    due = np.concatenate([np.arange(length) / share for length, share in zip(lengths, shares, strict=True)])
    owners = np.repeat(np.arange(len(kinds)), lengths)
    quotas = np.bincount(owners[np.argsort(due, kind="stable")[:wanted]], minlength=len(kinds)).tolist()
    placed = []
    for passages, quota in zip(kinds, quotas, strict=True):
        for start, passage in zip(accumulate(map(len, passages), initial=0), passages, strict=False):
            if start < quota:
                taken = passage[: quota - start]
                placed.append(((start + len(taken) / 2) / quota, taken))
    return list(chain.from_iterable(taken for _, taken in sorted(placed, key=lambda pair: pair[0])))
