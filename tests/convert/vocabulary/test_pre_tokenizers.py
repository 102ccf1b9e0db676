"""Every pre-tokenizer that llama.cpp names: its recognition, and its token ids in both builds."""

import re

import pytest
from tokenizers import AddedToken, Regex, Tokenizer, models, normalizers, pre_tokenizers, trainers

import ggufsmith
from ggufsmith.architectures.tokenizers.pre_tokenizers import NAMES, NEWER_NAMES
from ggufsmith.convert.vocabulary import write_tokenizer
from ggufsmith.convert.vocabulary.pre_tokenizers import APPROXIMATED, CHARACTER_LEVEL, PRE_TOKENIZERS, UNESCAPED
from ggufsmith.formats.gguf import keys
from support import needs
from support import tokenizers as build
from support.tokenizers import ALL_TEXTS, TEXTS, differing

DISTINCT_RULES = {rule: name for name, rule in reversed(PRE_TOKENIZERS.items())}
PROSE = (TEXTS[0], *TEXTS[5:])
RARE_TEXTS = (
    "a  1   22",
    "one\r\n\r\ntwo",
    "x<sentinel:12>IMGIMGABZ",
    "می\u200cخواهم",
    "漢한글ไทย",
    "a\u1100a\u1100 \u1100 \u1100",
)
WIDE_TEXTS = (*ALL_TEXTS, *RARE_TEXTS)
SIZE = 2500


def save_with_rule(folder, rule):
    return build.save_bpe(folder, SIZE, splits=rule.splits, ignore_merges=rule.ignore_merges, texts=WIDE_TEXTS)


def split(pattern, behavior="isolated"):
    return pre_tokenizers.Split(Regex(pattern), behavior)


def exported(vocabulary, folder):
    write_tokenizer(vocabulary.metadata, folder / "exported")
    return Tokenizer.from_file(str(folder / "exported/tokenizer.json"))


def test_the_names_are_those_in_the_source_of_llama_cpp():
    source = needs.llama_cpp("src/src/llama-vocab.cpp").read_text(encoding="utf-8")
    assert (
        set(re.findall(r'tokenizer_pre == "(.+?)"', source))
        == set(NAMES)
        == {*PRE_TOKENIZERS, *CHARACTER_LEVEL, *UNESCAPED}
    )


def test_the_newer_names_are_those_that_the_older_build_refuses(older_llama, read, tmp_path):
    build.save_bpe(tmp_path)
    metadata = read(tmp_path).metadata
    assert {name for name in NAMES if not older_llama(metadata | {keys.PRE: name}, may_refuse=True)} == NEWER_NAMES


@pytest.mark.parametrize("rule", DISTINCT_RULES, ids=DISTINCT_RULES.values())
def test_each_pre_tokenizer_gives_the_ids_of_the_source(llama, older_llama, read, tmp_path, rule):
    source = save_with_rule(tmp_path, rule)
    vocabulary = read(tmp_path, SIZE)
    only_newer = all(name in NEWER_NAMES for name in PRE_TOKENIZERS if PRE_TOKENIZERS[name].splits == rule.splits)
    assert (vocabulary["pre"] in NEWER_NAMES) == only_newer == ("b9222 does not know" in vocabulary.warnings)
    builds = [llama] if only_newer else [llama, older_llama]
    wrong = [text for judge in builds for text in differing(judge, vocabulary, source, WIDE_TEXTS)]
    assert bool(wrong) == bool(rule.flaw) == ("can differ" in vocabulary.warnings), wrong
    assert not set(wrong) & set(PROSE)


def test_each_pre_tokenizer_splits_as_its_regexes_say(llama, read, tmp_path):
    for rule, first in DISTINCT_RULES.items():
        build.save_bpe(tmp_path, SIZE, texts=WIDE_TEXTS)
        build.edit_tokenizer(tmp_path, lambda document: document["model"]["vocab"].update(zq=SIZE))  # no merge makes it
        metadata = read(tmp_path, SIZE + 2, pre=first).metadata
        del metadata[keys.ADD_BOS]
        expected = llama(metadata, ("zq", *TEXTS))["ids"]
        assert (expected[0][0] == 1, expected[0][-1] == SIZE) == (rule.adds_bos, rule.ignore_merges), first
        metadata[keys.TOKENS][-1] = "<mask>"  # the jina names look for it
        for name in (name for name in PRE_TOKENIZERS if PRE_TOKENIZERS[name] == rule and name != first):
            assert llama(metadata | {keys.PRE: name}, ("zq", *TEXTS))["ids"] == expected, name


@pytest.mark.parametrize("name", ["smollm", "llama-bpe", "qwen2"])
def test_a_wrong_name_shows_in_the_ids(llama, read, tmp_path, name):
    source = save_with_rule(tmp_path, PRE_TOKENIZERS["gpt-2"])
    assert differing(llama, read(tmp_path, SIZE, pre=name), source)


LFM25 = r"'(?i:[sdmt]|ll|ve|re)|[^\r\n\p{L}\p{N}]?\p{L}+|\p{N}{1,3}| ?[^\s\p{L}\p{N}]+[\r\n]*|\s*[\r\n]|\s+(?!\S)|\s"
MINICPM5 = (
    r"\p{N}{1,3}",
    r"(?i:'s|'t|'re|'ve|'m|'ll|'d)|[^\r\n\p{L}\p{N}]?\p{L}+|\p{N}+| ?[^\s\p{L}\p{N}]+[\r\n]*|\s*[\r\n]+|\s+(?!\S)|\s+",
)
GPT2_IN_LLAMA_CPP = r"'s|'t|'re|'ve|'m|'ll|'d| ?\p{L}+| ?\p{N}+| ?[^\s\p{L}\p{N}]+|\s+(?!\S)"


@pytest.mark.parametrize(
    ("splits", "ignore_merges", "name"),
    [
        ([LFM25], True, "llama-bpe"),
        ([LFM25], False, "dbrx"),
        (MINICPM5, True, "minicpm5"),
        ([GPT2_IN_LLAMA_CPP], False, "gpt-2"),
        ([PRE_TOKENIZERS["k2-horizon"].splits[0].replace(r"\u200C|\u200D", "\u200c|\\x{200D}")], False, "k2-horizon"),
    ],
)
def test_published_spellings_give_the_ids_of_the_source(llama, read, tmp_path, splits, ignore_merges, name):
    source = build.save_bpe(tmp_path, SIZE, splits=splits, ignore_merges=ignore_merges, texts=WIDE_TEXTS)
    vocabulary = read(tmp_path, SIZE)
    assert vocabulary["pre"] == name and "can differ" not in vocabulary.warnings
    assert not differing(llama, vocabulary, source, WIDE_TEXTS)


@pytest.mark.parametrize("splits", APPROXIMATED, ids=lambda splits: APPROXIMATED[splits][0])
def test_regexes_that_llama_cpp_only_approximates_get_a_warning(llama, read, tmp_path, splits):
    source = build.save_bpe(tmp_path, SIZE, texts=WIDE_TEXTS)
    parted = (pattern.partition(" merged with the next") for pattern in splits)
    steps = [split(pattern, "merged_with_next" if merged else "isolated") for pattern, merged, _ in parted]
    byte_level = pre_tokenizers.ByteLevel(add_prefix_space=False, use_regex=False)
    source.pre_tokenizer = pre_tokenizers.Sequence([*steps, byte_level])
    source.save(str(tmp_path / "tokenizer.json"))
    vocabulary, (name, departure) = read(tmp_path, SIZE), APPROXIMATED[splits]
    assert vocabulary["pre"] == name and departure in vocabulary.warnings
    assert differing(llama, vocabulary, source, RARE_TEXTS) and not differing(llama, vocabulary, source, PROSE)


def test_an_older_name_wins_and_the_warning_offers_the_newer(llama, read, tmp_path):
    build.save_bpe(tmp_path, splits=PRE_TOKENIZERS["gpt-4o"].splits, ignore_merges=True)
    build.edit_tokenizer(tmp_path, lambda document: document["model"]["vocab"].update(Hello=320))
    vocabulary = read(tmp_path, 321)
    assert vocabulary["pre"] == "gpt-4o" and "pass --pre-tokenizer inkling2" in vocabulary.warnings
    assert llama(read(tmp_path, 321, pre="inkling2").metadata, ["Hello"])["ids"] == [[320]]


@pytest.mark.parametrize("name", ["granite-embed-multi-311m", "domyn-small"])
def test_other_names_for_bpe_over_characters(llama, read, tmp_path, name):
    source = build.save_sentencepiece(tmp_path, 450, add_space=False)
    assert not differing(llama, read(tmp_path, 450, pre=name), source)


def test_metaspace_with_added_line_ends_is_mmbert(llama, read, tmp_path):
    source = build.save_sentencepiece(tmp_path, 450, add_space=False)
    source.pre_tokenizer = pre_tokenizers.Metaspace()
    source.add_tokens([AddedToken("\n" * count, normalized=False) for count in (1, 2, 3)])
    source.save(str(tmp_path / "tokenizer.json"))
    vocabulary = read(tmp_path, 453)
    assert vocabulary["pre"] == "mmbert" and "can differ" not in vocabulary.warnings
    assert not differing(llama, vocabulary, source) and not differing(llama, vocabulary, exported(vocabulary, tmp_path))


UNCHANGED = normalizers.Sequence([])
SQUEEZED = normalizers.Sequence([normalizers.Lowercase(), normalizers.Replace(Regex(r"\s+"), " ")])
SINGLE_DIGITS = pre_tokenizers.Digits(individual_digits=True)


@pytest.mark.parametrize(
    ("name", "normalizer", "steps", "unknown", "departure"),
    [
        ("soprano", SQUEEZED, [SINGLE_DIGITS, split(r"\s+|[\p{L}\p{N}_]+|[^\p{L}\p{N}_\s]+")], "<unk>", ""),
        ("soprano", SQUEEZED, [SINGLE_DIGITS, split(r"\s+|\w+|[^\w\s]+")], "<unk>", "combining marks"),
        ("soprano", UNCHANGED, [SINGLE_DIGITS, split(r"\s+|\w+|[^\w\s]+")], "<unk>", "lowercases"),
        ("whitespace", UNCHANGED, [pre_tokenizers.WhitespaceSplit()], None, ""),
        ("whitespace", normalizers.Lowercase(), [pre_tokenizers.WhitespaceSplit()], None, ""),
        ("whitespace", UNCHANGED, [pre_tokenizers.WhitespaceSplit()], "<unk>", "leaves out a character"),
        ("whitespace", UNCHANGED, [pre_tokenizers.Whitespace()], None, "at white space only"),
    ],
)
def test_bpe_over_characters_as_they_are(llama, read, tmp_path, name, normalizer, steps, unknown, departure):
    source = Tokenizer(models.BPE(unk_token=unknown))
    source.pre_tokenizer = pre_tokenizers.Split(Regex(r"\s"), "isolated")
    trainer = trainers.BpeTrainer(vocab_size=900, special_tokens=["<unk>", "<s>", "</s>"], show_progress=False)
    source.train_from_iterator(ALL_TEXTS, trainer)
    source.normalizer, source.pre_tokenizer = normalizer, pre_tokenizers.Sequence(steps)
    build.save(tmp_path, source, eos_token="</s>")
    vocabulary, texts = read(tmp_path, 900), (*ALL_TEXTS, "a ☃ b")
    assert vocabulary["pre"] == name and departure in vocabulary.warnings
    assert bool(differing(llama, vocabulary, source, texts)) == bool(departure) == ("can differ" in vocabulary.warnings)
    assert not differing(llama, vocabulary, exported(vocabulary, tmp_path), texts)


@pytest.mark.parametrize(
    ("change", "severity"),
    [({keys.PRE: "minicpm5"}, "warning"), ({keys.PRE: "next-year"}, "error"), ({keys.MODEL: "next-year"}, "error")],
)
def test_check_tells_a_newer_name_from_one_that_no_build_loads(
    llama, read, vocabulary_file, tmp_path, change, severity
):
    build.save_bpe(tmp_path)
    metadata = read(tmp_path).metadata | change
    (finding,) = ggufsmith.check_model(vocabulary_file(metadata)).findings
    assert (finding.severity, finding.subject) == (severity, *change)
    assert bool(llama(metadata, may_refuse=True)) == (severity == "warning")
