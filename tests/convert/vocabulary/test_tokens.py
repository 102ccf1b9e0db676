"""The token table against the embedding, and the tokens with a role."""

import re

import pytest
from tokenizers import AddedToken, processors

from ggufsmith.architectures.tokenizers.end_tokens import ENDS_BY_NAME, NEWER_ENDS_BY_NAME
from ggufsmith.formats.gguf import keys
from ggufsmith.quant.errors import UnsupportedError
from support import needs
from support import tokenizers as build

KINDS = [
    build.save_bpe,
    build.save_sentencepiece,
    build.save_sentencepiece_model,
    build.save_unigram,
    build.save_wordpiece,
]


def save_with_specials(folder, *specials, **settings):
    tokenizer = build.save_bpe(folder, **settings)
    tokenizer.add_special_tokens(list(specials))
    tokenizer.save(str(folder / "tokenizer.json"))


def test_the_keys_are_spelled_as_the_gguf_package_spells_them():
    from gguf import Keys, TokenType

    ours = {
        value for name, value in vars(keys).items() if re.fullmatch("[A-Z][A-Z_]+", name) and isinstance(value, str)
    }
    ours -= {keys.LOWERCASE, keys.STRIP_ACCENTS}  # newer than gguf 0.19
    ours -= {keys.SAMPLING}  # a prefix
    assert ours | set(keys.TOKEN_IDS.values()) <= set(vars(Keys.Tokenizer).values())
    assert all(getattr(keys, kind.name) == kind for kind in TokenType)


@pytest.mark.parametrize("save", KINDS)
def test_spare_rows_get_unused_tokens(read, tmp_path, save):
    save(tmp_path)
    exact, padded = read(tmp_path, 320), read(tmp_path, 323)
    assert padded["tokens"] == [*exact["tokens"], "[PAD320]", "[PAD321]", "[PAD322]"]
    assert padded["token_type"] == exact["token_type"] + [keys.UNUSED] * 3
    assert len(padded.get("scores", padded["tokens"])) == 323
    assert not padded.warnings


def test_a_gap_is_filled_with_a_name_that_no_token_has(read, tmp_path):
    build.save_bpe(tmp_path)
    build.write_json(tmp_path / "added_tokens.json", {"[PAD320]": 321})
    vocabulary = read(tmp_path, 322)
    assert vocabulary["tokens"][320:] == ["[PAD320]_", "[PAD320]"]
    assert vocabulary["token_type"][320:] == [keys.UNUSED, keys.USER_DEFINED]


@pytest.mark.parametrize("save", KINDS)
def test_more_tokens_than_rows(read, tmp_path, save):
    save(tmp_path)
    with pytest.raises(UnsupportedError, match="320 tokens, but the embedding has 300 rows"):
        read(tmp_path, 300)


def test_added_tokens_beyond_the_rows_are_dropped(read, tmp_path):
    save_with_specials(tmp_path, "<kept>", "<image>", pad_token="<image>")
    vocabulary = read(tmp_path, 321)
    assert vocabulary["tokens"][320:] == ["<kept>"]
    assert "padding_token_id" not in vocabulary
    assert "321 rows end before the added '<image>'" in vocabulary.warnings


def test_but_not_one_that_every_text_gets(read, tmp_path):
    tokenizer = build.save_bpe(tmp_path)
    tokenizer.add_special_tokens(["<go>"])
    tokenizer.post_processor = processors.TemplateProcessing(single="<go> $A", special_tokens=[("<go>", 320)])
    tokenizer.save(str(tmp_path / "tokenizer.json"))
    with pytest.raises(UnsupportedError, match="adds the id 320"):
        read(tmp_path, 320)


def test_token_types(read, tmp_path):
    tokenizer = build.save_sentencepiece(tmp_path, additional_special_tokens=["<named>"])
    tokenizer.add_tokens([AddedToken(text, normalized=False) for text in ("<think>", "<named>")])
    tokenizer.save(str(tmp_path / "tokenizer.json"))
    types = read(tmp_path, 322)["token_type"]
    assert types[:259] == [keys.UNKNOWN, keys.CONTROL, keys.CONTROL] + [keys.BYTE] * 256
    assert types[259:] == [keys.NORMAL] * 61 + [keys.USER_DEFINED, keys.CONTROL]


def test_the_settings_rename_and_extend_a_sentencepiece_model(read, tmp_path):
    added = {"2": {"content": "<|im_end|>", "special": True}, "320": {"content": "a▁b", "normalized": True}}
    build.save_sentencepiece_model(tmp_path, added_tokens_decoder=added, eos_token="<|im_end|>")
    vocabulary = read(tmp_path, 321)
    assert (vocabulary["tokens"][2], vocabulary["tokens"][320], vocabulary["eos_token_id"]) == ("<|im_end|>", "a b", 2)


@pytest.mark.parametrize(
    ("save", "settings", "added"),
    [
        (build.save_bpe, {}, (False, False, False)),
        (build.save_bpe, {"add_bos": True, "add_bos_token": False}, (True, False, False)),
        (build.save_bpe, {"add_bos_token": True}, (False, False, False)),
        (build.save_bpe, {"add_bos_token": True, "tokenizer_class": "LlamaTokenizerFast"}, (True, False, False)),
        (build.save_sentencepiece_model, {}, (True, False, False)),
        (build.save_sentencepiece_model, {"add_bos_token": False, "add_eos_token": True}, (False, True, False)),
        (build.save_unigram, {}, (True, True, True)),
        (build.save_wordpiece, {}, (True, False, True)),
    ],
)
def test_what_is_added_around_a_text(read, tmp_path, save, settings, added):
    save(tmp_path, **settings)
    vocabulary = read(tmp_path)
    assert tuple(vocabulary[f"add_{role}_token"] for role in ("bos", "eos", "sep")) == added


def test_the_token_that_ends_each_text_becomes_eos(read, tmp_path):
    tokenizer = build.save_bpe(tmp_path)
    tokenizer.post_processor = processors.TemplateProcessing(single="$A <unk>", special_tokens=[("<unk>", 0)])
    tokenizer.save(str(tmp_path / "tokenizer.json"))
    vocabulary = read(tmp_path)
    assert (vocabulary["add_eos_token"], vocabulary["eos_token_id"], vocabulary["eot_token_id"]) == (True, 0, 2)


def test_ids_come_from_the_config_where_the_tokenizer_names_none(read, tmp_path):
    build.save_bpe(tmp_path, bos_token=None, eos_token=None)
    config = {
        "bos_token_id": 0,
        "eos_token_id": [2, 1],
        "pad_token_id": -1,
        "sep_token_id": 50256,
        "type_vocab_size": 2,
    }
    ids = {key: value for key, value in read(tmp_path, config=config).items() if key.endswith(("_id", "_count"))}
    assert ids == {
        "bos_token_id": 0,
        "eos_token_id": 2,
        "eot_token_id": 1,
        "unknown_token_id": 0,
        "token_type_count": 2,
    }
    assert "no end token" in read(tmp_path).warnings


def test_special_tokens_map(read, tmp_path):
    build.save_bpe(tmp_path)
    build.write_json(tmp_path / "special_tokens_map.json", {"eos_token": {"content": "<s>"}})
    assert read(tmp_path)["eos_token_id"] == 1
    build.update_json(tmp_path / "tokenizer_config.json", added_tokens_decoder={})
    assert read(tmp_path)["eos_token_id"] == 2


def test_end_tokens_from_generation_config(read, tmp_path):
    save_with_specials(tmp_path, "<|eom_id|>", "<|eot_id|>")
    build.write_json(tmp_path / "generation_config.json", {"eos_token_id": [2, 320, 321]})
    vocabulary = read(tmp_path, 322, {"eos_token_id": 2})
    assert [vocabulary[f"{role}_token_id"] for role in ("eos", "eot", "eom")] == [2, 321, 320]
    assert not vocabulary.warnings


def test_an_end_token_left_over_is_named(read, tmp_path):
    save_with_specials(tmp_path, "<a>", "<b>", "<c>")
    build.write_json(tmp_path / "generation_config.json", {"eos_token_id": [320, 321, 322]})
    assert "will not stop at '<c>';" in read(tmp_path, 323).warnings


def test_tokens_that_llama_cpp_knows_by_name_are_control_tokens(llama, read, tmp_path):
    source = needs.llama_cpp("src/src/llama-vocab.cpp").read_text(encoding="utf-8")
    names = set(re.findall(r'\|\| t\.first == "(.+?)"(?: *//.*)?$', source, re.MULTILINE))
    assert {"<|fim_prefix|>", "<｜fim▁hole｜>", "<|file_sep|>", "<|im_end|>"} < names
    for name in sorted(names):
        tokenizer = build.save_bpe(tmp_path)
        tokenizer.add_tokens([name, "<think>"])
        tokenizer.save(str(tmp_path / "tokenizer.json"))
        vocabulary = read(tmp_path, 322)
        answer = llama(vocabulary.metadata, [f"a{name}b"])
        assert not [line for line in answer["warnings"] if "control-looking" in line and "'</s>'" not in line], name
        assert answer["ids"] == [tokenizer.encode(f"a{name}b").ids]
        assert vocabulary["token_type"][tokenizer.token_to_id("<think>")] == keys.USER_DEFINED


@pytest.mark.parametrize("save", [build.save_bpe, build.save_sentencepiece])
def test_fill_in_the_middle_tokens_load_without_a_warning(llama, older_llama, read, tmp_path, save):
    names = ["<｜fim▁begin｜>", "<｜fim▁hole｜>", "<|fim_middle|>", "<|fim_pad|>", "<|repo_name|>", "<|file_sep|>"]
    tokenizer = save(tmp_path)
    tokenizer.add_tokens([AddedToken(name, normalized=False) for name in names])
    tokenizer.save(str(tmp_path / "tokenizer.json"))
    vocabulary = read(tmp_path, 326)
    assert (vocabulary["tokens"][320:], vocabulary["token_type"][320:]) == (names, [keys.CONTROL] * 6)
    assert llama(vocabulary.metadata)["warnings"] == older_llama(vocabulary.metadata)["warnings"] == []


def test_an_ordinary_token_becomes_control_only_if_llama_cpp_is_sure_to_take_it(read, tmp_path):
    build.save_bpe(tmp_path)
    ordinary = {"<PRE>": 320, "<|fim_prefix|>": 321, "<MID>": 322, "<eos>": 323}
    build.edit_tokenizer(tmp_path, lambda document: document["model"]["vocab"].update(ordinary))
    assert read(tmp_path, 324)["token_type"][320:] == [keys.NORMAL, keys.NORMAL, keys.CONTROL, keys.CONTROL]


def test_the_end_tokens_that_each_build_knows_by_name(llama, older_llama, read, tmp_path):
    for name in sorted({*ENDS_BY_NAME, *NEWER_ENDS_BY_NAME} - {"</s>"}):
        save_with_specials(tmp_path, name)
        metadata = read(tmp_path, 321).metadata
        assert 320 in llama(metadata)["ends"], name
        assert (320 in older_llama(metadata)["ends"]) == (name in ENDS_BY_NAME), name


def test_wordpiece_loads_without_a_warning(llama, read, tmp_path):
    build.save_wordpiece(tmp_path)
    vocabulary = read(tmp_path, config={"eos_token_id": 2})
    assert not vocabulary.warnings and not llama(vocabulary.metadata)["warnings"]
