"""SentencePiece-style BPE (SPM), with ▁ for a space, as in Llama 2 and Gemma: llama.cpp's "llama" and "gemma4"."""

import numpy as np
from numpy.typing import NDArray

from ...formats.gguf import keys
from ...quant.errors import OptionError, UnsupportedError
from .checks import differs, optional, some
from .pipeline import Pipeline, refuse_pre_tokenizers, report_normalizers, take
from .pre_tokenizers import CHARACTER_LEVEL
from .settings import TokenizerConfig
from .table import LOWEST_SCORE, SPACE, Vocabulary, by_id

BYTE_TOKENS = tuple(f"<0x{byte:02X}>" for byte in range(256))


def read_character_level(pipeline: Pipeline, settings: TokenizerConfig, pre: str | None) -> Vocabulary:
    ids = pipeline.ids()
    vocabulary = Vocabulary(pipeline.path, "llama", by_id(ids, pipeline.path))
    if pre in (None, "mmbert") and _splits_as_mmbert(pipeline):
        pre = "mmbert"
        pipeline.pre_tokenizers[0] |= {
            "prepend_scheme": "never",
            "split": False,
        }  # llama.cpp does both, so neither differs
    elif pre == "mmbert":
        differs(pipeline.path, "puts a space before each line, and splits before each space")
    adds_space = _read_spacing(pipeline)
    if pre not in (None, "default", *CHARACTER_LEVEL):
        raise OptionError.of(
            "option-not-applicable",
            "--pre-tokenizer",
            f"{pre} is for another kind of BPE than {pipeline.path}",
            "leave it out",
        )
    merges = pipeline.merges()
    vocabulary.types = {ids[token]: keys.BYTE for token in BYTE_TOKENS if token in ids}
    unknown = optional(pipeline.model.get("unk_token"), "", pipeline.path, "model.unk_token")
    if unknown in ids:
        vocabulary.roles["unk"] = ids[unknown]
        vocabulary.types[ids[unknown]] = keys.UNKNOWN
    report_missing_bytes(vocabulary)
    if pre is None and settings.model_type.startswith("gemma4"):
        pre = "gemma4"
    if pre in CHARACTER_LEVEL:
        vocabulary.model = "gemma4" if pre == "gemma4" else "gpt2"
        vocabulary.extra = {keys.PRE: pre, keys.MERGES: merges.lines, keys.ADD_SPACE_PREFIX: False}
        _report_line_splitting(vocabulary, adds_space)
    else:
        vocabulary.scores = _scores(merges.results, len(vocabulary.tokens))
        vocabulary.extra = {keys.ADD_SPACE_PREFIX: adds_space}
    return vocabulary


def report_missing_bytes(vocabulary: Vocabulary) -> None:
    present = {vocabulary.tokens[index] for index, kind in vocabulary.types.items() if kind == keys.BYTE}
    if not present.issuperset(BYTE_TOKENS[128:]):
        differs(vocabulary.path, "needs the byte tokens <0x00> to <0xFF>, and fails on a character that has no token")


def _splits_as_mmbert(pipeline: Pipeline) -> bool:
    """Metaspace starts each word and each line with a space: the latter because line ends are added tokens."""
    metaspace = {"type": "Metaspace", "replacement": SPACE, "prepend_scheme": "always", "split": True}
    return pipeline.pre_tokenizers == [metaspace] and any(token.text == "\n" for token in pipeline.added.values())


def _read_spacing(pipeline: Pipeline) -> bool:
    """Whether a space goes before the text."""
    normalizers, pre_tokenizers = pipeline.normalizers, pipeline.pre_tokenizers
    prepended = take(normalizers, "Prepend", prepend=SPACE)
    if replaced := take(normalizers, "Replace", pattern={"String": " "}, content=SPACE):
        take(pre_tokenizers, "Split", pattern={"String": " "}, invert=False)  # no space is left for it to split at
    metaspace = take(pre_tokenizers, "Metaspace", replacement=SPACE)
    if not (replaced or metaspace):
        raise UnsupportedError.of(
            "unsupported-tokenizer",
            pipeline.path,
            f"llama.cpp takes byte-level BPE or BPE with {SPACE} for a space, and this is neither",
            "give an equivalent tokenizer with --tokenizer",
        )
    refuse_pre_tokenizers(pipeline)
    report_normalizers(pipeline)
    scheme = metaspace["prepend_scheme"] if metaspace else "never"
    if not prepended and scheme != "never":
        also = ", and after each added token" if scheme == "first" else ""
        differs(pipeline.path, f"also puts a space before a text that starts with one{also}")
    if prepended and (normalized := [token.text for token in pipeline.added.values() if token.normalized]):
        differs(pipeline.path, f"finds {some(normalized)} with or without a space before")
    if metaspace and metaspace["split"] and (spanning := [token for token in pipeline.ids() if SPACE in token[1:]]):
        differs(pipeline.path, f"merges across spaces, into {some(spanning)}")
    return bool(prepended) or scheme != "never"


def _scores(results: list[int], count: int) -> NDArray[np.float32]:
    """SentencePiece joins the pair whose result scores highest, so a token scores minus its first merge's rank."""
    scores = np.full(count, LOWEST_SCORE, np.float32)
    made, first_ranks = np.unique(np.array(results, np.int64), return_index=True)
    scores[made] = -first_ranks
    return scores


def _report_line_splitting(vocabulary: Vocabulary, adds_space: bool) -> None:
    if adds_space:
        differs(vocabulary.path, "puts no space before the text")
    if spanning := [token for token in vocabulary.tokens if "\n" in token and token.strip("\n")]:
        differs(vocabulary.path, f"does not merge across line ends, into {some(spanning)}")
