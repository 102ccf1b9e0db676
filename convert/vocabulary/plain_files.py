"""vocab.json with merges.txt, and vocab.txt: files that hold the tokens and leave the rest to the tokenizer's class."""

from pathlib import Path

from ...formats.text import read_json, read_text, refuse_placeholder
from ...quant.errors import FormatError, UnsupportedError
from .checks import expect
from .merges import read_merges
from .pipeline import Pipeline, split_step
from .pre_tokenizers import PRE_TOKENIZERS
from .settings import TokenizerConfig
from .table import AddedToken, PostProcessor

# The pre-tokenizer of each tokenizer class or model type that is published in this form.
_PRE_TOKENIZER_BY_CLASS = {
    "gpt2": "gpt-2",
    "roberta": "gpt-2",
    "bart": "gpt-2",
    "qwen2": "qwen2",
    "qwen2_moe": "qwen2",
    "qwen3": "qwen2",
    "qwen3_moe": "qwen2",
    "qwen3_5": "qwen35",
}


def read_vocab_and_merges(path: Path, settings: TokenizerConfig, pre: str | None) -> Pipeline:
    merges_path = path.with_name("merges.txt")
    if not merges_path.exists():
        raise FormatError.of(
            "bad-tokenizer", merges_path, f"missing, and {path.name} is no tokenizer without it", "download it too"
        )
    usual = _PRE_TOKENIZER_BY_CLASS.get(settings.family)
    if not (pre or usual):
        raise UnsupportedError.of(
            "unknown-pre-tokenizer",
            path,
            "this file names no pre-tokenizer, and no known tokenizer_class implies one",
            "add the model's tokenizer.json, or pass --pre-tokenizer NAME",
        )
    ids = read_json(path)
    lines = (line.strip(" \t") for line in _lines(merges_path))
    merges = read_merges([line for line in lines if line and not line.startswith("#version")], ids, merges_path).lines
    pipeline = Pipeline(path, "BPE", {"vocab": ids, "merges": merges})
    splits = PRE_TOKENIZERS[usual].splits if usual else ()
    pipeline.pre_tokenizers = [split_step(pattern) for pattern in splits]
    adds_space = settings.flag("add_prefix_space", False)
    pipeline.pre_tokenizers.append({"type": "ByteLevel", "use_regex": False, "add_prefix_space": adds_space})
    if settings.family.startswith("qwen"):
        pipeline.normalizers.append({"type": "NFC"})
    specials = ["<|endoftext|>"]
    if settings.family in ("roberta", "bart") and "<s>" in ids and "</s>" in ids:
        specials = ["<s>", "</s>", "<pad>", "<unk>", "<mask>"]
        pipeline.post_processor = PostProcessor((ids["<s>"],), (ids["</s>"],), (ids["</s>"],) * 2)
    pipeline.added = {
        expect(ids[text], int, path, f"the id of {text!r}"): AddedToken(text, special=True)
        for text in specials
        if text in ids
    }
    return pipeline


def read_word_list(path: Path, settings: TokenizerConfig) -> Pipeline:
    lines = _lines(path)
    lowercases = settings.flag("do_lower_case", True)
    normalizer = {
        "type": "BertNormalizer",
        "lowercase": lowercases,
        "strip_accents": settings.flag("strip_accents", lowercases),
        "handle_chinese_chars": settings.flag("tokenize_chinese_chars", True),
    }
    ids = {line.rstrip(" \t"): index for index, line in enumerate(lines)}
    return Pipeline(path, "WordPiece", {"vocab": ids}, [normalizer], [{"type": "BertPreTokenizer"}])


def _lines(path: Path) -> list[str]:
    text = read_text(path)
    refuse_placeholder(path, text[:64].encode())
    # Not splitlines: tokens hold the other characters at which it breaks.
    return text.rstrip("\n").split("\n")
