"""Token ids in llama.cpp, from a GGUF that holds only our keys, against the source tokenizer's."""

import json
import subprocess

import pytest
from tokenizers import AddedToken, Tokenizer

from ggufsmith.convert.vocabulary.pre_tokenizers import PRE_TOKENIZERS
from support import needs
from support import tokenizers as build
from support.tokenizers import ALL_TEXTS, MARKED_TEXTS, TEXTS, differing

UNMARKED_TEXTS = tuple(text for text in ALL_TEXTS if text not in MARKED_TEXTS)


@pytest.mark.parametrize("ignore_merges", [False, True])
def test_the_name_follows_ignore_merges(llama, read, tmp_path, ignore_merges):
    build.save_bpe(tmp_path, splits=PRE_TOKENIZERS["llama-bpe"].splits, ignore_merges=ignore_merges)
    build.edit_tokenizer(tmp_path, lambda document: document["model"]["vocab"].update(Hello=320))
    source = Tokenizer.from_file(str(tmp_path / "tokenizer.json"))
    assert (source.encode("Hello").ids == [320]) == ignore_merges
    assert not differing(llama, read(tmp_path, 321), source)


@pytest.mark.parametrize(
    ("save", "options", "texts"),
    [
        (build.save_bpe, {"add_bos": True}, ALL_TEXTS),
        (build.save_sentencepiece, {}, ALL_TEXTS),
        (build.save_sentencepiece, {"add_space": False}, ALL_TEXTS),
        (build.save_unigram, {}, ALL_TEXTS),
        (build.save_wordpiece, {}, UNMARKED_TEXTS),
    ],
)
def test_each_kind_from_tokenizer_json_with_added_tokens_and_padding(llama, read, tmp_path, save, options, texts):
    source = save(tmp_path, 450, **options)
    source.add_tokens([AddedToken("<think>", normalized=False)])
    source.add_special_tokens(["<|im_end|>"])
    source.save(str(tmp_path / "tokenizer.json"))
    vocabulary = read(tmp_path, 512)
    assert not vocabulary.warnings
    assert not differing(llama, vocabulary, source, (*texts, "so<think> the end<|im_end|>\n[PAD500]"))


def test_gemma_runs_of_spaces_that_are_added_tokens(llama, read, tmp_path):
    source = build.save_sentencepiece(tmp_path, 450, add_space=False)
    source.add_tokens([AddedToken(text, normalized=False) for text in ("▁▁", "▁▁▁", "\n\n")])
    source.save(str(tmp_path / "tokenizer.json"))
    assert not differing(llama, read(tmp_path, 460), source)


@pytest.mark.parametrize("choice", [{"config": {"model_type": "gemma4_text"}}, {"pre": "sarvam-moe"}])
def test_character_level_merges(llama, read, tmp_path, choice):
    source = build.save_sentencepiece(tmp_path, 450, add_space=False)
    vocabulary = read(tmp_path, 450, **choice)
    assert not vocabulary.warnings
    assert not differing(llama, vocabulary, source)


@pytest.mark.parametrize("add_space", [False, True])
def test_sentencepiece_model_alone(llama, read, tmp_path, add_space):
    source = build.save_sentencepiece_model(tmp_path, 450, add_space=add_space)
    texts = [text for text in ALL_TEXTS if "<s>" not in text]  # sentencepiece does not look for control tokens
    assert not differing(llama, read(tmp_path, 450), lambda text: source.encode(text, add_bos=True), texts)


def test_xlm_roberta_model_alone(llama, read, tmp_path):
    build.save_unigram_model(tmp_path / "model")
    assert not differing(llama, read(tmp_path / "model"), build.save_unigram(tmp_path / "json"))


def test_generation_stops_at_every_end_token(llama, read, tmp_path):
    source = build.save_bpe(tmp_path)
    source.add_special_tokens(["<|im_end|>", "<stop>", "<halt>", "<other>"])
    source.save(str(tmp_path / "tokenizer.json"))
    build.write_json(tmp_path / "generation_config.json", {"eos_token_id": [320, 321, 322, 2]})
    vocabulary = read(tmp_path, 324)
    assert llama(vocabulary.metadata)["ends"] == [2, 320, 321, 322]
    assert not vocabulary.warnings


def test_llama_tokenize_reads_the_file(vocabulary_file, read, tmp_path):
    source = build.save_sentencepiece(tmp_path)
    command = [
        needs.llama_cpp("bin/llama-tokenize"),
        "-m",
        vocabulary_file(read(tmp_path).metadata),
        "--ids",
        "--stdin",
    ]
    printed = subprocess.run(command, input=TEXTS[5].encode(), capture_output=True, check=True).stdout
    assert json.loads(printed) == source.encode(TEXTS[5]).ids


@pytest.mark.parametrize(
    ("name", "files", "warning"),
    [
        (needs.SMOLLM, ["tokenizer.json"], ""),
        (needs.GRANITE_MOE, ["tokenizer.json", "vocab.json"], ""),
        ("openai-community/gpt2", ["tokenizer.json", "vocab.json"], ""),
        ("sentence-transformers/all-MiniLM-L6-v2", ["tokenizer.json", "vocab.txt"], "combining marks"),
        ("FacebookAI/xlm-roberta-base", ["tokenizer.json", "sentencepiece.bpe.model"], ""),
        ("google-t5/t5-small", ["tokenizer.json", "spiece.model"], ""),
    ],
)
def test_published_tokenizers(llama, read, name, files, warning):
    folder = build.published(name)
    config = json.loads((folder / "config.json").read_text())
    source = Tokenizer.from_file(str(folder / "tokenizer.json"))
    source.no_padding()
    source.no_truncation()
    for file in files:
        vocabulary = read(folder / file, config["vocab_size"], config)
        assert warning in vocabulary.warnings if warning else not vocabulary.warnings
        assert not differing(llama, vocabulary, source, UNMARKED_TEXTS if warning else ALL_TEXTS)


@pytest.mark.parametrize(
    ("name", "save", "pre", "warning"),
    [
        ("GPT2Tokenizer", build.save_bpe, "gpt-2", ""),
        ("Qwen2Tokenizer", build.save_bpe, "qwen2", "NFC"),
        ("Qwen3_5Tokenizer", build.save_bpe, "qwen35", "NFC"),
        ("GemmaTokenizer", build.save_sentencepiece, "default", ""),
        ("LlamaTokenizer", build.save_sentencepiece, "default", "a text that starts with one"),
    ],
)
def test_as_the_classes_of_transformers_save_them(llama, read, tmp_path, name, save, pre, warning):
    model = json.loads(save(tmp_path / "parts", 450).to_str())["model"]
    source = getattr(needs.module("transformers"), name)(vocab=model["vocab"], merges=list(map(tuple, model["merges"])))
    source.save_pretrained(tmp_path)
    vocabulary = read(tmp_path, 460)
    assert vocabulary["pre"] == pre
    assert warning in vocabulary.warnings if warning else not vocabulary.warnings
    assert not differing(llama, vocabulary, source.encode, TEXTS[:11])
