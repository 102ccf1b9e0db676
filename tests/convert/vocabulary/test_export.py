"""From GGUF keys back to a tokenizer that gives the same ids."""

import unicodedata

import numpy as np
import pytest
from tokenizers import AddedToken, Tokenizer

from ggufsmith.convert.vocabulary import write_tokenizer
from ggufsmith.convert.vocabulary.pre_tokenizers import PRE_TOKENIZERS
from ggufsmith.formats.gguf import keys
from ggufsmith.quant.errors import FormatError, UnsupportedError
from support import needs
from support import tokenizers as build
from support.tokenizers import ALL_TEXTS, CHAT_TEMPLATE

NAMED = [{"name": "default", "template": CHAT_TEMPLATE}, {"name": "tool_use", "template": "{{ tools }}"}]
KINDS = {
    "gpt2": (build.save_bpe, {}),
    "qwen2": (build.save_bpe, {"splits": PRE_TOKENIZERS["qwen2"].splits}),
    "smollm3": (build.save_bpe, {"splits": PRE_TOKENIZERS["llama-bpe"].splits, "ignore_merges": True, "add_bos": True}),
    "llama": (build.save_sentencepiece, {}),
    "gemma2": (build.save_sentencepiece, {"add_space": False}),
    "gemma4_text": (build.save_sentencepiece, {"add_space": False}),
    "xlm-roberta": (build.save_unigram, {}),
    "bert": (build.save_wordpiece, {}),
}
TEXTS = (*ALL_TEXTS, "so<think> the end")


def ids(tokenizer):
    return [tokenizer.encode(text).ids for text in TEXTS]


def exported(metadata, folder):
    write_tokenizer(metadata, folder)
    return Tokenizer.from_file(str(folder / "tokenizer.json"))


@pytest.fixture(params=KINDS)
def converted(request, read, tmp_path):
    save, options = KINDS[request.param]
    source = save(tmp_path / "source", 450, chat_template=NAMED, **options)
    source.add_tokens([AddedToken("<think>", normalized=False)])
    source.save(str(tmp_path / "source/tokenizer.json"))
    config = {"model_type": request.param}
    return source, config, read(tmp_path / "source", 460, config)


def test_the_round_trip_keeps_ids_and_keys(converted, read, tmp_path):
    source, config, vocabulary = converted
    tokenizer = exported(vocabulary.metadata, tmp_path / "out")
    assert ids(tokenizer) == ids(source)
    assert tokenizer.get_vocab() == source.get_vocab()
    again = read(tmp_path / "out", 460, config)
    assert not again.warnings
    # Scores are ranks, of which only the order counts; the name may be another for the same splits.
    assert {**again, "scores": None, "pre": None} == {**vocabulary, "scores": None, "pre": None}


def test_transformers_loads_it(converted, tmp_path):
    source, config, vocabulary = converted
    write_tokenizer(vocabulary.metadata, tmp_path / "out")
    build.write_json(tmp_path / "out/config.json", config)
    tokenizer = needs.module("transformers").AutoTokenizer.from_pretrained(tmp_path / "out")
    texts = [unicodedata.normalize("NFC", text) for text in TEXTS]  # transformers imposes this on Qwen
    assert [tokenizer.encode(text) for text in texts] == [source.encode(text).ids for text in texts]
    assert tokenizer.decode(tokenizer.encode("the lazy dog"), skip_special_tokens=True) == "the lazy dog"
    assert tokenizer.chat_template == {entry["name"]: entry["template"] for entry in NAMED}


@pytest.mark.parametrize("save", [build.save_unigram, build.save_wordpiece])
def test_pairs_keep_their_separators_and_segments(read, tmp_path, save):
    expected = save(tmp_path).encode("the fox", "a dog")
    pair = exported(read(tmp_path).metadata, tmp_path / "out").encode("the fox", "a dog")
    assert (pair.ids, pair.type_ids) == (expected.ids, expected.type_ids)


def test_merges_are_rebuilt_from_sentencepiece_scores(read, tmp_path):
    source = build.save_sentencepiece_model(tmp_path, 450)
    tokenizer = exported(read(tmp_path, 450).metadata, tmp_path / "out")
    texts = [text for text in ALL_TEXTS if "<s>" not in text]
    assert [tokenizer.encode(text).ids for text in texts] == source.encode(texts, add_bos=True)


@pytest.mark.parametrize("save", [build.save_bpe, build.save_sentencepiece, build.save_unigram])
def test_keys_left_out_mean_what_they_mean_to_llama_cpp(llama, read, tmp_path, save):
    save(tmp_path)
    optional = (keys.PRE, keys.ADD_BOS, keys.ADD_EOS, keys.ADD_SEP, keys.ADD_SPACE_PREFIX)
    metadata = {key: value for key, value in read(tmp_path).metadata.items() if key not in optional}
    tokenizer = exported(metadata, tmp_path / "out")
    texts = build.TEXTS[:10]
    assert [tokenizer.encode(text).ids for text in texts] == llama(metadata, texts)["ids"]


def test_cased_wordpiece_stays_cased(read, tmp_path):
    source = build.save_wordpiece(tmp_path, lowercase=False)
    assert ids(exported(read(tmp_path).metadata, tmp_path / "out")) == ids(source)


def test_wordpiece_as_other_converters_write_it(tmp_path):
    tokens = ["[PAD]", "[unused0]", "[UNK]", "[CLS]", "[SEP]", "▁do", "g", "[PAD7]"]
    ids = {keys.TOKEN_IDS["unk"]: np.uint32(2), "tokenizer.ggml.cls_token_id": 3, keys.TOKEN_IDS["sep"]: np.int32(4)}
    tokenizer = exported({keys.MODEL: "bert", keys.TOKENS: tokens} | ids, tmp_path)
    assert tokenizer.encode("Dog cat").ids == [3, 5, 6, 2, 4]
    assert (tokenizer.get_vocab_size(), tokenizer.token_to_id("[unused0]")) == (7, 1)


@pytest.mark.parametrize(
    ("change", "error", "cause"),
    [
        ({keys.MODEL: "rwkv"}, UnsupportedError, "'rwkv' is none of"),
        ({keys.PRE: "next-year"}, UnsupportedError, "'next-year' are not known"),
        ({keys.TOKENS: np.arange(3)}, FormatError, "tokens: missing, or not an array of str"),
        ({keys.TOKENS: ["a", "a"]}, FormatError, "a token twice"),
        ({keys.TOKENS: ["a", "\udcff"]}, FormatError, "not UTF-8"),
        ({keys.TYPES: np.ones(3, np.int32)}, FormatError, "3 entries for 320 tokens"),
        ({keys.ADD_BOS: True, keys.TOKEN_IDS["bos"]: 999}, FormatError, "bos_token_id: missing or out of range"),
        ({keys.MODEL: "t5", keys.CHARSMAP: np.full(9, 9, np.uint8)}, FormatError, "charsmap: damaged"),
    ],
)
def test_refused_keys_write_nothing(read, tmp_path, change, error, cause):
    build.save_bpe(tmp_path)
    with pytest.raises(error, match=cause):
        write_tokenizer(read(tmp_path).metadata | change, tmp_path / "out")
    assert not (tmp_path / "out").exists()
