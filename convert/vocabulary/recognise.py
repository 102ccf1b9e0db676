"""Finds the `tokenizer.ggml.pre` names that match the pre_tokenizer of a tokenizer.json, by comparing regexes."""

import difflib
import re
from collections.abc import Iterable
from pathlib import Path

from ...architectures.tokenizers.pre_tokenizers import NAMES
from ...quant.errors import OptionError, UnsupportedError
from .pipeline import Step
from .pre_tokenizers import (
    APPROXIMATED,
    CONTRACTION,
    DIGIT,
    DIGITS,
    GPT2,
    ONE_PUNCTUATION,
    PRE_TOKENIZERS,
    PUNCTUATION,
    THREE_ASCII_DIGITS,
)

# Spellings that match the same text, each with the one it is compared as.
_EQUIVALENT_REGEXES = {
    "\r": r"\r",
    "\n": r"\n",
    "\t": r"\t",
    "\u200c": r"\u200C",
    "\u200d": r"\u200D",
    r"\x{200C}": r"\u200C",
    r"\x{200D}": r"\u200D",
    r"[\p{L}\p{M}\u200C\u200D]": r"(?:\p{L}|\p{M}|\u200C|\u200D)",
    r"(?:'[sS]|'[tT]|'[rR][eE]|'[vV][eE]|'[mM]|'[lL][lL]|'[dD])": CONTRACTION,
    r"'(?:[sSdDmMtT]|[lL][lL]|[vV][eE]|[rR][eE])": CONTRACTION,
    r"'(?i:[sdmt]|ll|ve|re)": CONTRACTION,
    r"'(?:[sdmt]|ll|ve|re)": "'s|'t|'re|'ve|'m|'ll|'d",
    r"\p{N}]?+\p{L}": r"\p{N}]?\p{L}",
    r"\p{N}]++[\r\n]": r"\p{N}]+[\r\n]",
    r"\p{N}{1}|": r"\p{N}|",
    r"|\s*[\r\n]|": r"|\s*[\r\n]+|",
    r"\s|.,!?…。，、।۔،)": r"\s|[.,!?…。，、।۔،])",
}


def check_name(name: str) -> None:
    if name not in NAMES:
        nearest = ", ".join(difflib.get_close_matches(name, NAMES, cutoff=0))
        raise OptionError.of(
            "bad-option", "--pre-tokenizer", f"llama.cpp has none named {name!r}", f"the nearest names are {nearest}"
        )


def splits_of(steps: Iterable[Step]) -> tuple[str, ...]:
    """Each step as the pattern whose matches it isolates. One that does something else is described in words."""
    splits = []
    on_bytes = False
    for step in steps:
        if step["type"] != "ByteLevel" or step["use_regex"]:
            split = _split(step)
            # llama.cpp splits characters. Once they are bytes, only a pattern of ASCII alone does the same.
            splits.append(f"{split} on bytes" if on_bytes and split != THREE_ASCII_DIGITS else split)
        on_bytes |= step["type"] == "ByteLevel"
    return tuple(splits)


def fitting_names(splits: tuple[str, ...], tokens: Iterable[str], path: Path) -> list[str]:
    if names := _named(splits):
        return names
    if splits in APPROXIMATED:
        return [APPROXIMATED[splits][0]]
    # A last split into single digits changes nothing if no token holds two digits.
    if splits[-1:] == (DIGIT,) and not any(map(re.compile("[0-9]{2}").search, tokens)):
        names = _named((*splits[:-1], DIGITS))
    if not names:
        raise UnsupportedError.of(
            "unknown-pre-tokenizer",
            path,
            f"llama.cpp has no pre-tokenizer that splits text by {' then '.join(splits) or 'nothing'}",
            f"the nearest are {', '.join(_nearest(splits))}; to accept different token ids, pass --pre-tokenizer NAME",
        )
    return names


def _named(splits: tuple[str, ...]) -> list[str]:
    return [name for name, pre_tokenizer in PRE_TOKENIZERS.items() if pre_tokenizer.splits == splits]


def _nearest(splits: tuple[str, ...]) -> list[str]:
    first_names = {" ".join(pre_tokenizer.splits): name for name, pre_tokenizer in reversed(PRE_TOKENIZERS.items())}
    wanted = " ".join(splits)[:1000]

    def likeness(known: str) -> float:
        return difflib.SequenceMatcher(None, wanted, known, autojunk=False).ratio()

    return [first_names[known] for known in sorted(first_names, key=likeness, reverse=True)[:3]]


def _split(step: Step) -> str:
    match step:
        case {"type": "ByteLevel"}:
            return GPT2
        case {"type": "Digits"}:
            return DIGIT if step["individual_digits"] else DIGITS
        case {"type": "Punctuation", "behavior": "Contiguous"}:
            return PUNCTUATION + "+"
        case {"type": "Punctuation", "behavior": "Isolated"}:
            return ONE_PUNCTUATION
        case {"type": "Split", "pattern": {"Regex": pattern}, "behavior": "Isolated"}:
            return _canonical(pattern)
        case {"type": "Split", "pattern": {"Regex": pattern}, "behavior": "MergedWithNext", "invert": False}:
            return f"{_canonical(pattern)} merged with the next"
        # Keeping only the matches is isolating them: the patterns that end so leave no text unmatched.
        case {"type": "Split", "pattern": {"Regex": pattern}, "behavior": "Removed", "invert": True} if (
            pattern.endswith((r"|\s+", r"|\s"))
        ):
            return _canonical(pattern)
    return "{}({})".format(step["type"], ", ".join(f"{key}={value!r}" for key, value in step.items() if key != "type"))


def _canonical(pattern: str) -> str:
    for spelling, usual in _EQUIVALENT_REGEXES.items():
        pattern = pattern.replace(spelling, usual)
    # After \s+(?!\S), only a lone space is left to match. GPT-2's pattern isolates it even by not matching it.
    if pattern.endswith(r"|\s+(?!\S)|\s"):
        return pattern + "+"
    return GPT2 if pattern + r"|\s+" == GPT2 else pattern
