"""tiktoken.model and tekken.json, which list ranks and no merges. The tiktoken package is the judge."""

import base64
import json
import random

import pytest
from tokenizers import Tokenizer

from ggufsmith.convert.vocabulary import write_tokenizer
from ggufsmith.convert.vocabulary.pre_tokenizers import PRE_TOKENIZERS
from ggufsmith.formats.gguf import keys
from ggufsmith.quant.errors import FormatError, GGUFSmithError, UnsupportedError
from support import needs
from support import tokenizers as build
from support.tokenizers import ALL_TEXTS, TEXTS, differing

(KIMI,), (TEKKEN,), (LLAMA3,) = (PRE_TOKENIZERS[name].splits for name in ("kimi-k2", "tekken", "llama-bpe"))
COUNT = 1200
BYTES = [bytes([byte]) for byte in range(256)]


@pytest.fixture(scope="module")
def tokens(tmp_path_factory):
    """The bytes of each token of a trained BPE, by rank."""
    printed = [byte for byte in range(256) if chr(byte).isprintable() and byte != 32]
    others = [byte for byte in range(256) if byte not in printed]
    byte_of = {chr(byte): byte for byte in printed} | {chr(256 + index): byte for index, byte in enumerate(others)}
    trained = build.save_bpe(tmp_path_factory.mktemp("bpe"), 2500, texts=ALL_TEXTS)
    return BYTES + [bytes(map(byte_of.get, trained.id_to_token(index))) for index in range(259, COUNT + 3)]


def encoding(tokens, pattern, specials=None):
    ranks = {token: rank for rank, token in enumerate(tokens)}
    judge = needs.module("tiktoken").Encoding("", pat_str=pattern, mergeable_ranks=ranks, special_tokens=specials or {})
    return lambda text: judge.encode(text, allowed_special="all")


def save_tiktoken(folder, tokens, name="tiktoken.model", tokenizer_class="TikTokenTokenizer"):
    (folder / name).write_bytes(b"".join(b"%b %d\n" % (base64.b64encode(token), n) for n, token in enumerate(tokens)))
    added = {"[BOS]": len(tokens), "[EOS]": len(tokens) + 1, "<think>": len(tokens) + 3}
    decoder = {index: {"content": text, "special": text != "<think>"} for text, index in added.items()}
    settings = {"tokenizer_class": tokenizer_class, "bos_token": "[BOS]", "eos_token": "[EOS]"}
    build.write_json(folder / "tokenizer_config.json", settings | {"added_tokens_decoder": decoder})
    return added


def save_tekken(folder, tokens, specials=None, **config):
    """With 30 special tokens, and 100 more ordinary ones than the model uses."""
    vocab = [{"rank": rank, "token_bytes": base64.b64encode(token).decode()} for rank, token in enumerate(tokens)]
    counts = {"default_vocab_size": len(tokens) - 70, "default_num_special_tokens": 30}
    listed = specials and [{"rank": rank, "token_str": text, "is_control": True} for rank, text in enumerate(specials)]
    config = {"pattern": TEKKEN, "version": "v13" if specials else "v3"} | counts | config
    build.write_json(folder / "tekken.json", {"config": config, "vocab": vocab, "special_tokens": listed})


def exported(vocabulary, folder):
    write_tokenizer(vocabulary.metadata, folder / "exported")
    return Tokenizer.from_file(str(folder / "exported/tokenizer.json"))


def test_kimi_gives_the_ids_of_tiktoken(llama, older_llama, read, tmp_path, tokens):
    specials = save_tiktoken(tmp_path, tokens) | {f"<|reserved_token_{COUNT + 2}|>": COUNT + 2}
    vocabulary = read(tmp_path, COUNT + 10)
    assert (vocabulary["pre"], vocabulary["eos_token_id"]) == ("kimi-k2", COUNT + 1)
    assert vocabulary["token_type"][COUNT:][:4] == [keys.CONTROL] * 3 + [keys.USER_DEFINED]
    texts = (*TEXTS[:3], *TEXTS[4:], " and ".join(specials))  # llama.cpp does not split camelCase
    for judge in (llama, older_llama):
        assert not differing(judge, vocabulary, encoding(tokens, KIMI, specials), texts)


@pytest.mark.parametrize("specials", [None, ["<unk>", "<s>", "</s>", "[INST]", "[THINK]"]])
def test_tekken_gives_the_ids_of_tiktoken_after_its_special_tokens(
    llama, older_llama, read, tmp_path, tokens, specials
):
    save_tekken(tmp_path, tokens, specials)
    vocabulary, encode = read(tmp_path, COUNT - 70), encoding(tokens[:-100], TEKKEN)
    assert (vocabulary["pre"], vocabulary["eos_token_id"], vocabulary["tokens"][29]) == ("tekken", 2, "<SPECIAL_29>")
    assert "no chat template" in vocabulary.warnings
    for judge in (llama, older_llama):
        assert not differing(judge, vocabulary, lambda text: [1, *(rank + 30 for rank in encode(text))], TEXTS)
    assert llama(vocabulary.metadata, ["[INST]</s>"])["ids"] == [[1, 3, 2]]


@pytest.mark.parametrize("seed", range(5))
def test_the_merges_give_the_ids_of_tiktoken_for_any_order_of_ranks(llama, read, tmp_path, seed):
    rng = random.Random(seed)

    def word(longest):
        return "".join(rng.choices("abc", k=rng.randint(2, longest)))

    tokens = BYTES + list(dict.fromkeys(word(6).encode() for _ in range(150)))
    save_tiktoken(tmp_path, tokens)
    vocabulary, texts = read(tmp_path, len(tokens) + 4, pre="llama-bpe"), [word(20) for _ in range(300)]
    assert not differing(llama, vocabulary, encoding(tokens, LLAMA3), texts)
    assert not differing(llama, vocabulary, exported(vocabulary, tmp_path), texts)


@pytest.mark.parametrize(
    "code", [f"PAT_STR = {LLAMA3!r}", f"class Tokenizer:\n    pat_str = '|'.join({LLAMA3.split('|')!r})"]
)
@pytest.mark.parametrize("name", ["tiktoken.model", "tokenizer.model"])
def test_the_pattern_is_read_from_code_that_is_not_run(llama, read, tmp_path, tokens, code, name):
    save_tiktoken(tmp_path, tokens, name)
    (tmp_path / "tokenization_own.py").write_text(f"raise SystemExit('run')\n{code}")
    vocabulary = read(tmp_path, COUNT + 4)
    assert (vocabulary["pre"], vocabulary.warnings) == ("llama-bpe", "")
    assert not differing(llama, vocabulary, encoding(tokens, LLAMA3))


def test_what_a_tiktoken_file_leaves_unsaid_is_not_guessed(read, tmp_path, tokens):
    save_tiktoken(tmp_path, tokens, tokenizer_class="OtherTokenizer")
    with pytest.raises(UnsupportedError, match="--pre-tokenizer"):
        read(tmp_path, COUNT + 4)
    assert read(tmp_path, COUNT + 4, {"model_type": "kimi_k2"})["pre"] == "kimi-k2"
    (tmp_path / "tokenizer_config.json").unlink()
    assert "no special tokens are listed" in read(tmp_path, COUNT + 4, pre="qwen2").warnings


def test_a_tiktoken_file_from_windows_in_another_order(read, tmp_path, tokens):
    save_tiktoken(tmp_path, tokens)
    clean, path = read(tmp_path, COUNT + 4), tmp_path / "tiktoken.model"
    path.write_text("\n".join(reversed(path.read_text().split("\n"))), encoding="utf-8-sig", newline="\r\n")
    assert read(tmp_path, COUNT + 4) == clean


@pytest.mark.parametrize(
    ("change", "cause"),
    [
        (lambda lines: lines[:-1], "cut short"),
        (lambda lines: [*lines[:-1], lines[-1][:3]], f"line {COUNT} is not"),
        (lambda lines: lines[:300] + lines[301:], "no token has the rank 300"),
        (lambda lines: ["A?== 0", *lines[1:]], "not Base64"),
        (lambda lines: ["AQ== 0", *lines[1:]], "repeated"),
        (lambda lines: ["AAAA 0", *lines[1:]], "not every byte"),
        (lambda lines: [*lines, f"AAAA {COUNT}"], "gives to another"),
        (lambda lines: ["version https://git-lfs.github.com/spec/v1"], "Git LFS"),
    ],
)
def test_a_damaged_tiktoken_file(read, tmp_path, tokens, change, cause):
    save_tiktoken(tmp_path, tokens)
    path = tmp_path / "tiktoken.model"
    path.write_text("\n".join(change(path.read_text().splitlines())))
    with pytest.raises(FormatError, match=cause):
        read(tmp_path, COUNT + 4)


def test_a_wrong_value_in_tekken_json_is_refused_in_one_line(read, tmp_path, tokens):
    save_tekken(tmp_path, tokens[:400], ["<unk>", "<s>", "</s>"])
    path = tmp_path / "tekken.json"
    document = json.loads(path.read_text())
    config, entry, special = document["config"], document["vocab"][5], document["special_tokens"][1]
    places = [(holder, key) for holder in (document, config, entry, special) for key in holder]
    for holder, key in (place for place in places if place[1] not in ("version", "is_control")):
        sound = holder[key]
        for holder[key] in (None, -7, 10**12, [[]], {"x": 1}):
            build.write_json(path, document)
            with pytest.raises(GGUFSmithError, match=r"tekken\.json: [^\n]*$"):
                read(tmp_path, 330)
        holder[key] = sound
