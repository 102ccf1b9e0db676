"""Telling tokenizers apart by their steps, and saying where llama.cpp departs from them."""

import pytest
from tokenizers import AddedToken, Regex, Tokenizer, models, normalizers, pre_tokenizers, processors

from ggufsmith.convert.vocabulary.pre_tokenizers import PRE_TOKENIZERS
from ggufsmith.quant.errors import OptionError, UnsupportedError
from support import tokenizers as build

CONTRACTION = r"(?i:'s|'t|'re|'ve|'m|'ll|'d)"
LLAMA3 = CONTRACTION + r"|[^\r\n\p{L}\p{N}]?\p{L}+|\p{N}{1,3}| ?[^\s\p{L}\p{N}]+[\r\n]*|\s*[\r\n]+|\s+(?!\S)|\s+"
QWEN2 = LLAMA3.replace("{1,3}", "")
BAILING = r"'(?i:[sdmt]|ll|ve|re)|[^\r\n\p{L}\p{N}]?+\p{L}+|\p{N}| ?[^\s\p{L}\p{N}]++[\r\n]*|\s*[\r\n]|\s+(?!\S)|\s+"
BYTES = pre_tokenizers.ByteLevel(add_prefix_space=False, use_regex=False)
GPT2 = pre_tokenizers.ByteLevel(add_prefix_space=False)


def split(pattern, behavior="isolated", invert=False):
    return pre_tokenizers.Split(Regex(pattern), behavior, invert)


def save_changed(folder, save, **stages):
    tokenizer = save(folder)
    for stage, step in stages.items():
        setattr(tokenizer, stage, step)
    tokenizer.save(str(folder / "tokenizer.json"))


@pytest.mark.parametrize(
    ("steps", "name"),
    [
        ([GPT2], "gpt-2"),
        ([pre_tokenizers.Digits(individual_digits=True), GPT2], "smollm"),
        ([split(LLAMA3), BYTES], "dbrx"),
        ([split(LLAMA3, "removed", invert=True), BYTES], "dbrx"),
        ([split(QWEN2), BYTES], "qwen2"),
        ([split(QWEN2.replace(r"\r\n", "\r\n")), BYTES], "qwen2"),
        ([split(BAILING), BYTES], "qwen2"),
        ([pre_tokenizers.Punctuation("contiguous"), GPT2, split("[0-9][0-9][0-9]")], "falcon"),
    ],
)
def test_the_steps_decide_the_name(read, tmp_path, steps, name):
    save_changed(tmp_path, build.save_bpe, pre_tokenizer=pre_tokenizers.Sequence(steps))
    vocabulary = read(tmp_path)
    assert (vocabulary["model"], vocabulary["pre"], vocabulary.warnings) == ("gpt2", name, "")


def test_the_vocabulary_does_not(read, tmp_path):
    build.save_bpe(tmp_path, 300, splits=[LLAMA3], ignore_merges=True, texts=("some other words entirely",))
    vocabulary = read(tmp_path, 300)
    assert (vocabulary["pre"], vocabulary["add_bos_token"]) == ("llama-bpe", False)


def test_a_name_that_keeps_spaces_where_the_source_says_so(read, tmp_path):
    build.save_bpe(tmp_path, clean_up_tokenization_spaces=False)
    assert read(tmp_path)["pre"] == "trillion"


def test_single_digits_equal_runs_of_digits_only_without_numbers_in_the_vocabulary(read, tmp_path):
    splits = (*PRE_TOKENIZERS["deepseek-llm"].splits[:-1], r"\p{N}")
    build.save_bpe(tmp_path, 262, splits=splits, texts=("abab 1 cdcd",))
    assert read(tmp_path)["pre"] == "deepseek-llm"
    build.save_bpe(tmp_path, 262, splits=splits, texts=("abab 121212",))
    with pytest.raises(UnsupportedError, match="nearest are deepseek-llm"):
        read(tmp_path)


def test_an_unknown_pattern_is_refused_until_it_is_overridden(read, tmp_path):
    build.save_bpe(tmp_path, splits=[LLAMA3.replace("{1,3}", "{1,2}")])
    with pytest.raises(
        UnsupportedError, match=r"tokenizer.json: .*\{1,2\}.*nearest are llama-bpe, qwen2.*--pre-tokenizer"
    ):
        read(tmp_path)
    assert read(tmp_path, pre="qwen2")["pre"] == "qwen2"


@pytest.mark.parametrize(
    "steps",
    [
        [BYTES],
        [split(QWEN2, "merged_with_next"), BYTES],
        [pre_tokenizers.Whitespace(), GPT2],
        [BYTES, split(QWEN2)],
    ],
)
def test_other_pre_tokenizers_are_refused(read, tmp_path, steps):
    save_changed(tmp_path, build.save_bpe, pre_tokenizer=pre_tokenizers.Sequence(steps))
    with pytest.raises(UnsupportedError, match="--pre-tokenizer"):
        read(tmp_path)


@pytest.mark.parametrize(
    ("save", "name", "message"),
    [
        (build.save_bpe, "qwen-2", "nearest names are qwen2"),
        (build.save_bpe, "gemma4", "does not suit"),
        (build.save_sentencepiece, "qwen2", "leave it out"),
        (build.save_wordpiece, "qwen2", "leave it out"),
    ],
)
def test_a_wrong_override(read, tmp_path, save, name, message):
    save(tmp_path)
    with pytest.raises(OptionError, match=message):
        read(tmp_path, pre=name)


@pytest.mark.parametrize(
    ("model", "message"),
    [
        (models.WordLevel({"a": 0}, "a"), "no tokenizer for WordLevel"),
        (models.BPE({"a": 0}, [], end_of_word_suffix="</w>"), "word affixes"),
        (models.BPE({"a": 0}, []), "this is neither"),
        (models.Unigram([("a", 0.0)], 0), "only with the Metaspace"),
    ],
)
def test_kinds_that_llama_cpp_lacks(read, tmp_path, model, message):
    build.save(tmp_path, Tokenizer(model))
    with pytest.raises(UnsupportedError, match=message):
        read(tmp_path)


TWO_TOKEN_START = processors.TemplateProcessing(single="<s> <unk> $A", special_tokens=[("<s>", 1), ("<unk>", 0)])
FIRST_ONLY = pre_tokenizers.Metaspace(prepend_scheme="first", split=False)


@pytest.mark.parametrize(
    ("save", "stages", "difference"),
    [
        (build.save_bpe, {"normalizer": normalizers.NFC()}, "does not apply the NFC normalizer"),
        (build.save_bpe, {"pre_tokenizer": pre_tokenizers.ByteLevel()}, "puts no space before"),
        (build.save_bpe, {"post_processor": TWO_TOKEN_START}, "does not put '<s>', '<unk>' before"),
        (build.save_sentencepiece, {"normalizer": None, "pre_tokenizer": FIRST_ONLY}, "after each added token"),
        (build.save_sentencepiece, {"pre_tokenizer": pre_tokenizers.Metaspace()}, "merges across spaces"),
        (build.save_unigram, {"normalizer": normalizers.NFKC()}, "NFKC"),
        (build.save_wordpiece, {"normalizer": normalizers.BertNormalizer(lowercase=False)}, "always lowercases"),
        (
            build.save_wordpiece,
            {"normalizer": normalizers.BertNormalizer(strip_accents=False)},
            "always strips accents",
        ),
    ],
)
def test_a_difference_gets_one_warning(read, tmp_path, save, stages, difference):
    save_changed(tmp_path, save, **stages)
    (warning,) = read(tmp_path).warnings.splitlines()
    assert difference in warning


@pytest.mark.parametrize(
    ("save", "option", "difference"),
    [
        (build.save_bpe, "lstrip", "keeps the white space beside '<x>'"),
        (build.save_bpe, "rstrip", "keeps the white space beside '<x>'"),
        (build.save_bpe, "single_word", "finds '<x>' inside words"),
        (build.save_sentencepiece, "normalized", "finds '<x>' with or without a space"),
        (build.save_unigram, "lstrip", None),
    ],
)
def test_added_tokens_that_llama_cpp_matches_otherwise(read, tmp_path, save, option, difference):
    tokenizer = save(tmp_path)
    tokenizer.add_tokens([AddedToken("<x>", **{"normalized": False} | {option: True})])
    tokenizer.save(str(tmp_path / "tokenizer.json"))
    warnings = read(tmp_path, 321).warnings
    assert difference in warnings if difference else not warnings


def test_ignore_merges_warns_only_where_it_has_an_effect(read, tmp_path):
    build.save_bpe(tmp_path, splits=[QWEN2], ignore_merges=True)
    assert not read(tmp_path).warnings
    build.edit_tokenizer(tmp_path, lambda document: document["model"]["vocab"].update(Hello=320))
    assert "never gives the tokens that the merges do not build: 'Hello'" in read(tmp_path, 321).warnings


def test_gemma4_has_its_own_model_and_visible_markup(read, tmp_path):
    tokenizer = build.save_sentencepiece(tmp_path, add_space=False)
    tokenizer.add_special_tokens(["<|tool_call>", "<turn|>"])
    tokenizer.save(str(tmp_path / "tokenizer.json"))
    vocabulary = read(tmp_path, 322, {"model_type": "gemma4"})
    assert (vocabulary["model"], vocabulary["token_type"][320:]) == ("gemma4", [4, 3])
    assert read(tmp_path, 322, {"model_type": "gemma3"})["model"] == "llama"
