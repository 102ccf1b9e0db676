"""SentencePiece's tokenizer.model, a protocol buffer, for checkpoints that have no tokenizer.json."""

import struct
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np

from ...formats.gguf import keys
from ...formats.text import MAX_TEXT_BYTES, refuse_placeholder
from ...quant.errors import FormatError, UnsupportedError
from .character_level import report_missing_bytes
from .checks import damaged, differs
from .settings import TokenizerConfig
from .table import AddedToken, PostProcessor, Vocabulary
from .unigram import NO_BYTE_FALLBACK, unigram_keys

_VARINT, _FIXED64, _DELIMITED, _FIXED32 = 0, 1, 2, 5

# The fields of sentencepiece_model.proto, by their tags: a field's number, then three bits for its encoding.
_PIECES, _TRAINER, _NORMALIZER = 1 << 3 | _DELIMITED, 2 << 3 | _DELIMITED, 3 << 3 | _DELIMITED
_TEXT, _SCORE, _TYPE = 1 << 3 | _DELIMITED, 2 << 3 | _FIXED32, 3 << 3 | _VARINT
_MODEL_TYPE, _TREAT_WHITESPACE_AS_SUFFIX = 3 << 3 | _VARINT, 24 << 3 | _VARINT
_CHARSMAP, _ADD_DUMMY_PREFIX, _REMOVE_EXTRA_WHITESPACES = 2 << 3 | _DELIMITED, 3 << 3 | _VARINT, 4 << 3 | _VARINT

_MODELS = {1: "t5", 2: "llama"}  # by algorithm: Unigram, BPE


def read_sentencepiece(path: Path, settings: TokenizerConfig) -> Vocabulary:
    with path.open("rb") as file:
        data = file.read(min(path.stat().st_size, MAX_TEXT_BYTES))  # it may be the weights, given by mistake
    refuse_placeholder(path, data[:64])
    try:
        roles = _special_ids(data)
        tokens, scores, types, specs = _parse(data)
    except (RuntimeError, ValueError, LookupError, struct.error) as error:
        raise FormatError.of(
            "bad-tokenizer",
            path,
            "not a SentencePiece model, or a damaged one",
            "download it again, or give the model's tokenizer.json with --tokenizer",
        ) from error
    if not specs[_NORMALIZER]:  # it comes last, and sentencepiece loads a file that ends between two pieces
        raise damaged(path, "the file is cut short")
    model = _MODELS.get(specs[_TRAINER].get(_MODEL_TYPE, 1))
    if model is None or specs[_TRAINER].get(_TREAT_WHITESPACE_AS_SUFFIX):
        raise UnsupportedError.of(
            "unsupported-tokenizer",
            path,
            "llama.cpp takes only BPE and Unigram models that mark the start of a word",
            "give an equivalent tokenizer with --tokenizer",
        )
    vocabulary = Vocabulary(path, model, tokens, types, np.array(scores, np.float32), roles=roles)
    if settings.family == "xlmroberta":
        _renumber_as_fairseq(vocabulary)
    elif path.name == "sentencepiece.bpe.model":
        raise UnsupportedError.of(
            "unsupported-tokenizer",
            path,
            "models renumber the tokens of this file, each in its own way",
            "add the model's tokenizer.json, or, if it is XLMRobertaTokenizer, name that as tokenizer_class in "
            "tokenizer_config.json",
        )
    else:
        vocabulary.post_processor = _post_processor(vocabulary, settings)
    vocabulary.added = {
        index: AddedToken(vocabulary.tokens[index], special=kind == keys.CONTROL)
        for index, kind in vocabulary.types.items()
        if kind in (keys.CONTROL, keys.USER_DEFINED)
    }
    _read_normalizer(vocabulary, specs[_NORMALIZER], settings)
    return vocabulary


def _special_ids(data: bytes) -> dict[str, int]:
    """Loading the model also has sentencepiece validate it."""
    from sentencepiece import SentencePieceProcessor

    processor = SentencePieceProcessor()
    processor.LoadFromSerializedProto(data)
    ids = {"bos": processor.bos_id(), "eos": processor.eos_id(), "unk": processor.unk_id(), "pad": processor.pad_id()}
    return {role: index for role, index in ids.items() if index >= 0}


def _parse(data: bytes) -> tuple[list[str], list[float], dict[int, int], dict[int, dict[int, Any]]]:
    """The pieces' texts, scores and unusual types, and the fields of the trainer's and the normalizer's settings."""
    tokens: list[str] = []
    scores: list[float] = []
    types: dict[int, int] = {}
    specs: dict[int, dict[int, Any]] = {_TRAINER: {}, _NORMALIZER: {}}
    for tag, message in _fields(data):
        if tag == _PIECES:
            piece = dict(_fields(message))
            if keys.NORMAL < (kind := piece.get(_TYPE, keys.NORMAL)) <= keys.BYTE:
                types[len(tokens)] = kind
            tokens.append(piece[_TEXT].decode())
            scores.append(struct.unpack("<f", piece.get(_SCORE, bytes(4)))[0])
        elif tag in specs:
            specs[tag].update(_fields(message))
    return tokens, scores, types, specs


def _fields(message: bytes) -> Iterator[tuple[int, Any]]:
    """The tag and value of each field. The library shows neither piece types nor settings without protobuf."""
    position = 0
    while position < len(message):
        tag, position = _varint(message, position)
        if tag & 7 == _VARINT:
            value, position = _varint(message, position)
            yield tag, value
            continue
        if tag & 7 == _DELIMITED:
            length, position = _varint(message, position)
        else:
            length = 8 if tag & 7 == _FIXED64 else 4
        yield tag, message[position : position + length]
        position += length


def _varint(message: bytes, position: int) -> tuple[int, int]:
    value = shift = 0
    while (byte := message[position]) > 127:
        value |= (byte & 127) << shift
        position += 1
        shift += 7
    return value | byte << shift, position + 1


def _post_processor(vocabulary: Vocabulary, settings: TokenizerConfig) -> PostProcessor:
    """Unless told otherwise, Llama's tokenizers add BOS to each text, and T5's add EOS."""
    ids = vocabulary.roles | {
        role: index
        for role, text in settings.roles.items()
        for index, token in settings.added.items()
        if token.text == text
    }
    before, after = (
        (ids[role],) if role in ids and settings.flag(f"add_{role}_token", vocabulary.model == usual) else ()
        for role, usual in (("bos", "llama"), ("eos", "t5"))
    )
    return PostProcessor(before, after, after)


def _renumber_as_fairseq(vocabulary: Vocabulary) -> None:
    """XLM-RoBERTa puts four special tokens where SentencePiece has three, and <mask> last."""
    assert vocabulary.scores is not None
    vocabulary.tokens = ["<s>", "<pad>", "</s>", "<unk>", *vocabulary.tokens[3:], "<mask>"]
    vocabulary.scores = np.pad(vocabulary.scores[3:], (4, 1))
    vocabulary.roles = {"bos": 0, "pad": 1, "eos": 2, "sep": 2, "unk": 3, "mask": len(vocabulary.tokens) - 1}
    vocabulary.types = {index + 1: kind for index, kind in vocabulary.types.items() if index >= 3}
    vocabulary.types |= dict.fromkeys(vocabulary.roles.values(), keys.CONTROL) | {3: keys.UNKNOWN}
    vocabulary.post_processor = PostProcessor((0,), (2,), (2, 2))


def _read_normalizer(vocabulary: Vocabulary, spec: dict[int, Any], settings: TokenizerConfig) -> None:
    charsmap, collapses_spaces = spec.get(_CHARSMAP, b""), bool(spec.get(_REMOVE_EXTRA_WHITESPACES, True))
    adds_space = settings.flag("add_prefix_space", bool(spec.get(_ADD_DUMMY_PREFIX, True)))
    if vocabulary.model == "t5":
        vocabulary.extra = unigram_keys(
            vocabulary.path, charsmap, adds_space=adds_space, collapses_spaces=collapses_spaces
        )
        if keys.BYTE in vocabulary.types.values():
            differs(vocabulary.path, NO_BYTE_FALLBACK)
        return
    vocabulary.extra = {keys.ADD_SPACE_PREFIX: adds_space}
    report_missing_bytes(vocabulary)
    if charsmap or collapses_spaces:
        differs(vocabulary.path, "neither normalizes the text nor drops extra spaces for SentencePiece BPE")
