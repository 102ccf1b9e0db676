"""For each `tokenizer.ggml.model`, the parts of a tokenizer.json that tokenize as llama.cpp does."""

import base64
import math
from collections.abc import Callable
from typing import Any

from ...formats.gguf import keys
from ...quant.errors import UnsupportedError
from .pipeline import Step, sequence, split_step
from .pre_tokenizers import CHARACTER_LEVEL, PRE_TOKENIZERS, UNESCAPED
from .stored import GgufTokenizer, bad_key
from .table import SPACE
from .unescaped import COLLAPSE_SPACES, LOWERCASE, SOPRANO_SPLITS, WHITESPACE_SPLIT
from .unigram import is_charsmap

Body = dict[str, Any]

ADDED_TYPES = (keys.UNKNOWN, keys.CONTROL, keys.USER_DEFINED)
_BYTE_LEVEL = {"type": "ByteLevel", "add_prefix_space": False, "trim_offsets": False, "use_regex": False}


def _replace(old: str, new: str, kind: str = "String") -> Step:
    return {"type": "Replace", "pattern": {kind: old}, "content": new}


def _ids(tokens: list[str]) -> dict[str, int]:
    return {token: index for index, token in enumerate(tokens)}


def _bpe(stored: GgufTokenizer) -> Body:
    if stored.pre not in (*PRE_TOKENIZERS, *CHARACTER_LEVEL, *UNESCAPED):
        raise UnsupportedError.of(
            "unknown-pre-tokenizer",
            keys.PRE,
            f"the regexes of the pre-tokenizer {stored.pre!r} are not known",
            "take the tokenizer's files from the model's source",
        )
    ids = _ids(stored.tokens)
    cuts = ((line, line.find(" ", 1)) for line in stored.array(keys.MERGES, str))
    pairs = ((line[:cut], line[cut + 1 :]) for line, cut in cuts if cut > 0)
    merges = [(left, right) for left, right in pairs if left + right in ids and left in ids and right in ids]
    if stored.pre in UNESCAPED:
        return _unescaped(stored, ids, merges)
    if stored.pre in CHARACTER_LEVEL:
        words = {"type": "Metaspace", "replacement": SPACE, "prepend_scheme": "always", "split": True}
        splitting = {"pre_tokenizer": words} if stored.pre == "mmbert" else {}
        return _character_level(stored, ids, merges, adds_space=False) | splitting
    pre_tokenizer = PRE_TOKENIZERS[stored.pre]
    return {
        "pre_tokenizer": sequence("pre_tokenizer", [*map(split_step, pre_tokenizer.splits), _BYTE_LEVEL]),
        "decoder": _BYTE_LEVEL,
        "model": {"type": "BPE", "ignore_merges": pre_tokenizer.ignore_merges, "vocab": ids, "merges": merges},
    }


def _unescaped(stored: GgufTokenizer, ids: dict[str, int], merges: list[tuple[str, str]]) -> Body:
    model: Body = {"type": "BPE", "vocab": ids, "merges": merges}
    if stored.pre == "whitespace":
        normalizer = LOWERCASE if stored.flag(keys.LOWERCASE) else None
        return {"normalizer": normalizer, "pre_tokenizer": WHITESPACE_SPLIT, "model": model}
    return {
        "normalizer": sequence("normalizer", [LOWERCASE, COLLAPSE_SPACES]),
        "pre_tokenizer": sequence("pre_tokenizer", [*map(split_step, SOPRANO_SPLITS)]),
        "decoder": {"type": "Fuse"},
        "model": model | {"unk_token": stored.tokens[stored.needed("unk")]},
    }


def _sentencepiece(stored: GgufTokenizer) -> Body:
    """Each way of cutting a token into two others is a merge, ranked by the token's score."""
    ids = _ids(stored.tokens)
    pieces = [index for index, kind in enumerate(stored.types) if kind == keys.NORMAL]
    # With one score for all, the order of ids is the only trace of the ranks.
    if len({stored.scores[index] for index in pieces}) > 1:
        # Among equal scores SentencePiece extends the leftmost piece, which is to prefer the longest.
        pieces.sort(key=lambda index: (-stored.scores[index], -len(stored.tokens[index])))
    merges = [
        (token[:cut], token[cut:])
        for token in map(stored.tokens.__getitem__, pieces)
        for cut in range(len(token) - 1, 0, -1)
        if token[:cut] in ids and token[cut:] in ids
    ]
    return _character_level(stored, ids, merges, adds_space=stored.flag(keys.ADD_SPACE_PREFIX))


def _character_level(
    stored: GgufTokenizer, ids: dict[str, int], merges: list[tuple[str, str]], *, adds_space: bool
) -> Body:
    normalizers = [_replace(" ", SPACE)]
    decoders = [_replace(SPACE, " "), {"type": "ByteFallback"}, {"type": "Fuse"}]
    if adds_space:
        normalizers.insert(0, {"type": "Prepend", "prepend": SPACE})
        decoders.append({"type": "Strip", "content": " ", "start": 1, "stop": 0})
    unknown = stored.tokens[stored.roles["unk"]] if "unk" in stored.roles else None
    fallback = {"unk_token": unknown, "fuse_unk": True, "byte_fallback": True}
    return {
        "normalizer": sequence("normalizer", normalizers),
        "decoder": {"type": "Sequence", "decoders": decoders},
        "model": {"type": "BPE", **fallback, "vocab": ids, "merges": merges},
    }


def _unigram(stored: GgufTokenizer) -> Body:
    normalizers: list[Step] = []
    if keys.CHARSMAP in stored.metadata and (values := stored.array(keys.CHARSMAP, int)):
        charsmap = bytes(value & 255 for value in values)  # signed in some files
        if not is_charsmap(charsmap):
            raise bad_key(keys.CHARSMAP, "damaged")
        normalizers.append({"type": "Precompiled", "precompiled_charsmap": base64.b64encode(charsmap).decode()})
    if stored.flag(keys.SQUEEZE_SPACES):
        normalizers += [{"type": "Strip", "strip_left": True, "strip_right": True}, _replace(" {2,}", " ", "Regex")]
    if not all(map(math.isfinite, stored.scores)):
        raise bad_key(keys.SCORES, "holds NaN or infinity")
    # With remove_extra_whitespaces, llama.cpp writes a space before every word, the first included.
    scheme = "always" if stored.flag(keys.ADD_SPACE_PREFIX) or stored.flag(keys.SQUEEZE_SPACES) else "never"
    metaspace = {"type": "Metaspace", "replacement": SPACE, "prepend_scheme": scheme, "split": True}
    entries = list(zip(stored.tokens, stored.scores, strict=True))
    return {
        "normalizer": sequence("normalizer", normalizers),
        "pre_tokenizer": metaspace,
        "decoder": metaspace,
        "model": {"type": "Unigram", "unk_id": stored.needed("unk"), "vocab": entries},
    }


def _wordpiece(stored: GgufTokenizer) -> Body:
    def spelled(index: int, token: str) -> str:
        bracketed = token.startswith("[") and token.endswith("]")  # other converters leave these unmarked
        if stored.types[index] != keys.NORMAL or index in stored.roles.values() or bracketed:
            return token
        return token[1:] if token.startswith(SPACE) and token != SPACE else "##" + token

    tokens = [spelled(index, token) for index, token in enumerate(stored.tokens)]
    normalizer = {
        "type": "BertNormalizer",
        "clean_text": True,
        "handle_chinese_chars": True,
        "lowercase": stored.flag(keys.LOWERCASE),
        "strip_accents": stored.flag(keys.STRIP_ACCENTS if keys.STRIP_ACCENTS in stored.metadata else keys.LOWERCASE),
    }
    options = {"continuing_subword_prefix": "##", "max_input_chars_per_word": 100}
    return {
        "normalizer": normalizer,
        "pre_tokenizer": {"type": "BertPreTokenizer"},
        "decoder": {"type": "WordPiece", "prefix": "##", "cleanup": True},
        "model": {"type": "WordPiece", "unk_token": tokens[stored.needed("unk")], **options, "vocab": _ids(tokens)},
    }


BUILDERS: dict[str, Callable[[GgufTokenizer], Body]] = {
    "gpt2": _bpe,
    "gemma4": _bpe,
    "whitespace": _bpe,
    "llama": _sentencepiece,
    "t5": _unigram,
    "bert": _wordpiece,
}
