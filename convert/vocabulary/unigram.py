"""Unigram, as in XLM-RoBERTa and T5: llama.cpp's model "t5"."""

import base64
from pathlib import Path

import numpy as np

from ...formats.gguf import keys
from ...formats.metadata import Value
from ...quant.errors import UnsupportedError
from .checks import damaged, differs, expect, only
from .pipeline import Pipeline, refuse_pre_tokenizers, report_normalizers, take
from .table import SPACE, Vocabulary

NO_BYTE_FALLBACK = "gives the unknown token, not bytes, for a character that has no token"


def read_unigram(pipeline: Pipeline) -> Vocabulary:
    path = pipeline.path
    entries = expect(pipeline.model.get("vocab"), list, path, "model.vocab")
    paired = only(entries, list) and set(map(len, entries)) == {2}
    tokens, scores = ([entry[column] for entry in entries] if paired else [] for column in (0, 1))
    if not (paired and only(tokens, str) and only(scores, float, int)):
        raise damaged(path, "model.vocab must list pairs of a token and its score")
    unknown = expect(pipeline.model.get("unk_id"), int, path, "model.unk_id")
    if not 0 <= unknown < len(tokens):
        raise damaged(path, f"model.unk_id is {unknown}, but there are {len(tokens)} tokens")
    if pipeline.option("byte_fallback"):
        differs(path, NO_BYTE_FALLBACK)
    return Vocabulary(
        path,
        "t5",
        tokens,
        types={unknown: keys.UNKNOWN},
        scores=np.array(scores, np.float32),
        roles={"unk": unknown},
        extra=_normalizing_keys(pipeline),
    )


def unigram_keys(path: Path, charsmap: bytes, *, adds_space: bool, collapses_spaces: bool) -> dict[str, Value]:
    if collapses_spaces and not adds_space:
        differs(path, "puts a space before the text")
    metadata: dict[str, Value] = {keys.ADD_SPACE_PREFIX: adds_space, keys.SQUEEZE_SPACES: collapses_spaces}
    if not charsmap:
        return metadata
    if not is_charsmap(charsmap):
        raise damaged(path, "the precompiled character map (precompiled_charsmap) is damaged")
    return metadata | {keys.CHARSMAP: np.frombuffer(charsmap, np.uint8)}


def is_charsmap(charsmap: bytes) -> bool:
    """SentencePiece's compiled normalizer: the length of a trie, the trie, then replacements that each end in NUL."""
    start = 4 + int.from_bytes(charsmap[:4], "little")
    try:
        return charsmap[start:].decode().endswith("\0")
    except UnicodeDecodeError:
        return False


def _normalizing_keys(pipeline: Pipeline) -> dict[str, Value]:
    path, normalizers, pre_tokenizers = pipeline.path, pipeline.normalizers, pipeline.pre_tokenizers
    precompiled = take(normalizers, "Precompiled") or {}
    try:
        charsmap = base64.b64decode(precompiled.get("precompiled_charsmap") or "", validate=True)
    except (TypeError, ValueError) as error:
        raise damaged(path, "precompiled_charsmap is not base64") from error
    metaspace = take(pre_tokenizers, "Metaspace", replacement=SPACE)
    if metaspace is None:
        raise UnsupportedError.of(
            "unsupported-tokenizer",
            path,
            "llama.cpp takes Unigram only with the Metaspace pre-tokenizer",
            "give an equivalent tokenizer with --tokenizer",
        )
    splits_words = take(pre_tokenizers, "WhitespaceSplit")
    joins_spaces = any(take(normalizers, "Replace", pattern={"Regex": " {2,}"}, content=to) for to in (" ", SPACE))
    collapses_spaces = bool(splits_words or joins_spaces)
    strips_end = collapses_spaces and take(normalizers, "Strip", strip_right=True)
    if joins_spaces and not (splits_words or strips_end):
        differs(path, "drops a space at the end of the text")
    refuse_pre_tokenizers(pipeline)
    report_normalizers(pipeline)
    adds_space = metaspace["prepend_scheme"] != "never"
    if adds_space and not collapses_spaces:
        differs(path, "also puts a space before a text that starts with one")
    return unigram_keys(path, charsmap, adds_space=adds_space, collapses_spaces=collapses_spaces)
