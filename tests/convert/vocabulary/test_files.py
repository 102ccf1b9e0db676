"""The forms in which a tokenizer is saved, and the ways in which its files go wrong."""

import json

import pytest

from ggufsmith.quant.errors import FormatError, GGUFSmithError, UnsupportedError
from support import tokenizers as build
from support.tokenizers import CHAT_TEMPLATE

TEMPLATE = "{# größe 你好 #}\n" + CHAT_TEMPLATE + "\n\n"
NAMED = [{"name": "default", "template": TEMPLATE}, {"name": "tool-use", "template": "{{ tools }}"}]


def save_plain(folder, save, **settings):
    """Leaves vocab.json with merges.txt, or vocab.txt, in place of tokenizer.json."""
    save(folder, **settings).model.save(str(folder))
    (folder / "tokenizer.json").unlink()


def save_for_windows(path):
    text = path.read_text(encoding="utf-8")
    if path.suffix == ".json":
        text = json.dumps(json.loads(text), indent=2, ensure_ascii=False)
    path.write_text(text, encoding="utf-8-sig", newline="\r\n")


@pytest.mark.parametrize("save", [build.save_bpe, build.save_sentencepiece])
def test_merges_as_pairs_or_as_strings(read, tmp_path, save):
    def join_pairs(document):
        assert isinstance(document["model"]["merges"][0], list)
        document["model"]["merges"] = [" ".join(pair) for pair in document["model"]["merges"]]

    save(tmp_path)
    from_pairs = read(tmp_path)
    build.edit_tokenizer(tmp_path, join_pairs)
    assert read(tmp_path) == from_pairs


def test_indented_pairs_of_brackets_and_quotes_in_many_batches(read, tmp_path, monkeypatch):
    monkeypatch.setattr("ggufsmith.convert.vocabulary.merges._BATCH_BYTES", 50)
    tokenizer = build.save_bpe(tmp_path, texts=('"],["merges": [\n[]]\\",' * 3, *build.TEXTS[:1]))
    compact = read(tmp_path)
    tokenizer.save(str(tmp_path / "tokenizer.json"), pretty=True)
    assert read(tmp_path) == compact
    assert len(compact["merges"]) > 20


def test_field_names_of_early_versions(read, tmp_path):
    def age(document):
        del document["model"]["type"]
        document["pre_tokenizer"]["pretokenizers"][1] = {
            "type": "Metaspace",
            "replacement": "▁",
            "add_prefix_space": True,
        }

    build.save_unigram(tmp_path)
    current = read(tmp_path)
    build.edit_tokenizer(tmp_path, age)
    assert read(tmp_path) == current


@pytest.mark.parametrize(("save", "name"), [(build.save_bpe, "GPT2Tokenizer"), (build.save_wordpiece, "BertTokenizer")])
def test_plain_files_give_the_same_keys(read, tmp_path, save, name):
    save(tmp_path / "json")
    save_plain(tmp_path / "plain", save, tokenizer_class=name)
    assert read(tmp_path / "plain") == read(tmp_path / "json")


def test_vocab_json_needs_a_known_class_and_its_merges(read, tmp_path):
    save_plain(tmp_path, build.save_bpe)
    with pytest.raises(UnsupportedError, match="--pre-tokenizer"):
        read(tmp_path)
    assert read(tmp_path, pre="smollm")["pre"] == "smollm"
    assert read(tmp_path, config={"model_type": "qwen2"})["pre"] == "qwen2"
    (tmp_path / "merges.txt").unlink()
    with pytest.raises(FormatError, match=r"merges\.txt: missing"):
        read(tmp_path)


def test_stray_spaces_and_a_wrong_line_in_merges_txt(read, tmp_path):
    save_plain(tmp_path, build.save_bpe, tokenizer_class="GPT2Tokenizer")
    clean, path = read(tmp_path), tmp_path / "merges.txt"
    text = path.read_text(encoding="utf-8").replace("\n", " \n  \n")
    path.write_text(text, encoding="utf-8")
    assert read(tmp_path) == clean
    path.write_text(text + "q zzz", encoding="utf-8")
    with pytest.raises(FormatError, match=r"merges\.txt: the merge 'q zzz'"):
        read(tmp_path)


def test_a_repeated_line_of_vocab_txt_keeps_its_last_id(read, tmp_path):
    (tmp_path / "vocab.txt").write_text("[UNK]\n[CLS]\n[SEP]\nan\n##d\nan\n")
    assert read(tmp_path, 6)["tokens"] == ["[UNK]", "[CLS]", "[SEP]", "[PAD3]", "d", "▁an"]


def test_the_main_file_may_be_given_by_itself(read, tmp_path):
    build.save_sentencepiece_model(tmp_path)
    build.save_bpe(tmp_path)
    assert read(tmp_path)["model"] == "gpt2"
    assert read(tmp_path / "tokenizer.json") == read(tmp_path)
    assert read(tmp_path / "tokenizer.model")["model"] == "llama"


def test_a_fairseq_model_is_not_renumbered_by_guess(read, tmp_path):
    build.save_unigram_model(tmp_path, tokenizer_class="PreTrainedTokenizerFast")
    with pytest.raises(UnsupportedError, match="renumber"):
        read(tmp_path, config={"model_type": "bert"})
    assert read(tmp_path, config={"model_type": "xlm-roberta"})["tokens"][:4] == ["<s>", "<pad>", "</s>", "<unk>"]


@pytest.mark.parametrize("file", ["chat_template.jinja", "chat_template.json", "tokenizer_config.json"])
def test_the_template_in_each_place(read, tmp_path, file):
    build.save_bpe(tmp_path)
    assert "chat_template" not in read(tmp_path)
    if file.endswith(".jinja"):
        (tmp_path / file).write_text(TEMPLATE, encoding="utf-8")
    else:
        build.update_json(tmp_path / file, chat_template=TEMPLATE)
    assert read(tmp_path)["chat_template"] == TEMPLATE


@pytest.mark.parametrize("as_files", [False, True])
def test_named_templates(read, tmp_path, as_files):
    build.save_bpe(tmp_path, chat_template="outdated" if as_files else NAMED)
    if as_files:
        (tmp_path / "chat_template.jinja").write_text(TEMPLATE, encoding="utf-8")
        (tmp_path / "additional_chat_templates").mkdir()
        (tmp_path / "additional_chat_templates/tool-use.jinja").write_text("{{ tools }}")
    templates = {key: value for key, value in read(tmp_path).items() if key.startswith("chat")}
    assert templates == {
        "chat_template": TEMPLATE,
        "chat_templates": ["tool_use"],
        "chat_template.tool_use": "{{ tools }}",
    }


@pytest.mark.parametrize("plain", [False, True])
@pytest.mark.parametrize("save", [build.save_bpe, build.save_wordpiece])
def test_windows_files_linked_from_an_awkward_folder(read, tmp_path, save, plain):
    blobs, folder = tmp_path / "blobs", tmp_path / "mön modèle [v2]"
    save_plain(blobs, save) if plain else save(blobs)
    (blobs / "chat_template.jinja").write_text(TEMPLATE, encoding="utf-8")
    build.write_json(blobs / "generation_config.json", {"eos_token_id": [2, 1]})
    clean = read(blobs, config={"model_type": "gpt2"})
    folder.mkdir()
    for number, path in enumerate(list(blobs.iterdir())):
        save_for_windows(path)
        (folder / path.name).symlink_to(path.rename(blobs / str(number)))
    assert read(folder, config={"model_type": "gpt2"}) == clean


def test_no_tokenizer(read, tmp_path):
    for path in (tmp_path, tmp_path / "absent"):
        with pytest.raises(FormatError, match="--tokenizer"):
            read(path)


@pytest.mark.parametrize("file", ["tokenizer.json", "tokenizer.model", "vocab.txt"])
@pytest.mark.parametrize(
    ("content", "cause"), [(b"", "empty"), (b"version https://git-lfs.github.com/spec/v1\n", "Git LFS pointer")]
)
def test_a_failed_download(read, tmp_path, file, content, cause):
    (tmp_path / file).write_bytes(content)
    with pytest.raises(FormatError, match=f"{file}: .*{cause}"):
        read(tmp_path)


@pytest.mark.parametrize(
    ("save", "file"), [(build.save_bpe, "tokenizer.json"), (build.save_sentencepiece_model, "tokenizer.model")]
)
def test_a_file_cut_short(read, tmp_path, save, file):
    save(tmp_path)
    whole = (tmp_path / file).read_bytes()
    for length in range(len(whole) // 2, len(whole) // 2 + 20):
        (tmp_path / file).write_bytes(whole[:length])
        with pytest.raises(FormatError, match=file):
            read(tmp_path)


@pytest.mark.parametrize(
    ("change", "cause"),
    [
        (lambda model: model["merges"].append(["q", "zzz"]), "the merge 'q zzz'"),
        (lambda model: model["vocab"].update(twin=5), "the same id, 5"),
        (lambda model: model["vocab"].update(far=2**40), "an id from 0 to"),
    ],
)
def test_an_inconsistent_model(read, tmp_path, change, cause):
    build.save_bpe(tmp_path)
    build.edit_tokenizer(tmp_path, lambda document: change(document["model"]))
    with pytest.raises(FormatError, match=cause):
        read(tmp_path)


def test_a_piece_that_is_not_utf8(read, tmp_path):
    build.save_sentencepiece_model(tmp_path)
    path = tmp_path / "tokenizer.model"
    path.write_bytes(path.read_bytes().replace("▁the".encode(), b"\xff\xff\xffthe"))
    with pytest.raises(FormatError, match="damaged"):
        read(tmp_path)


def places(node):
    """Each container in a JSON document with a key of it, taking only the first few entries of long ones."""
    if isinstance(node, dict | list):
        for key in list(node if isinstance(node, dict) else range(len(node)))[: 2 if len(node) > 20 else None]:
            yield node, key
            yield from places(node[key])


@pytest.mark.parametrize("file", ["tokenizer.json", "tokenizer_config.json"])
@pytest.mark.parametrize("save", [build.save_bpe, build.save_sentencepiece, build.save_unigram, build.save_wordpiece])
def test_a_wrong_value_anywhere_is_read_or_refused_in_one_line(read, tmp_path, save, file):
    save(tmp_path, chat_template=NAMED, added_tokens_decoder={"1": {"content": "<s>"}}, extra_special_tokens=["<s>"])
    document = json.loads((tmp_path / file).read_text(encoding="utf-8"))
    if "normalizer" in document and save is build.save_unigram:
        document["normalizer"]["precompiled_charsmap"] = "AAAAAAA="  # the real one is slow to write so often
    refusals = []
    for container, key in places(document):
        sound = container[key]
        for container[key] in (None, -7, "x", [[]], {"x": 1}):
            build.write_json(tmp_path / file, document)
            try:
                read(tmp_path)
            except GGUFSmithError as error:
                refusals.append(str(error))
        container[key] = sound
    assert refusals
    assert all(message.startswith(str(tmp_path)) and "\n" not in message for message in refusals)
