"""`edit --from`: a file is mended from its checkpoint, or from another GGUF."""

import json

import gguf
import numpy as np
import pytest
from tokenizers import Tokenizer

import ggufsmith
from ggufsmith import edit_model
from support import cli, needs
from support.checkpoints import save_gguf, save_llama, stored_tensors
from support.cli import refusal, succeed
from support.server import REPOSITORY, serving
from support.tokenizers import save_bpe, save_sentencepiece_model, write_json

TEMPLATE, TOKENS, TYPES = "tokenizer.chat_template", "tokenizer.ggml.tokens", "tokenizer.ggml.token_type"
EOS, EOT, EOM = (f"tokenizer.ggml.{role}_token_id" for role in ("eos", "eot", "eom"))
MENDED = "{% for m in messages %}<turn>{{ m.role }}: {{ m.content }}<done>{% endfor %}"
SPOILT = {
    TEMPLATE: "{% for m in messages %}{{ m.content }}{% endfor %}",
    f"{TEMPLATE}.rag": "{{ documents }}",
    f"{TEMPLATE}s": ["rag"],
    EOS: 40,
    EOM: 41,
    "general.sampling.temp": 1.5,
    "general.sampling.min_p": 0.25,
}


def metadata(path):
    found = {key: field.contents() for key, field in gguf.GGUFReader(path).fields.items()}
    return {key: value for key, value in found.items() if not key.startswith(("GGUF.", "edit."))}


def with_specials(folder, *specials):
    save_llama(folder)
    save_bpe(folder, 318, eos_token="<done>", chat_template={"default": MENDED, "tool_use": "{{ tools }}"})
    tokenizer = Tokenizer.from_file(path := str(folder / "tokenizer.json"))
    tokenizer.add_special_tokens(list(specials))
    tokenizer.save(path)
    ends = [tokenizer.token_to_id("<done>"), 2]
    write_json(folder / "generation_config.json", {"eos_token_id": ends, "temperature": 0.5, "top_k": 20})
    return folder


@pytest.fixture
def source(tmp_path):
    return with_specials(tmp_path / "Tiny-1M", "<turn>", "<done>")


@pytest.fixture
def fresh(source, tmp_path):
    return ggufsmith.convert_model(source, tmp_path / "fresh.gguf", "Q8_0").path


@pytest.fixture
def old(fresh, tmp_path):
    stale = [f"{TEMPLATE}.tool_use", "general.sampling.top_k"]
    return edit_model(fresh, tmp_path / "old.gguf", set=SPOILT, remove=stale).paths[0]


@pytest.mark.parametrize("donor", ["Tiny-1M", "Tiny-1M/tokenizer_config.json", "fresh.gguf"])
def test_the_file_becomes_what_a_new_conversion_would_be(donor, fresh, old, tmp_path, loader):
    (tmp_path / "Tiny-1M/model.safetensors").unlink()
    result = succeed("edit", old, "--from", tmp_path / donor)
    assert metadata(old) == metadata(fresh) and stored_tensors(old) == stored_tensors(fresh) and loader.loads(old)
    assert '-> 319 "<done>"' in result.stdout and "general.sampling.min_p: 0.25 -> (not set)" in result.stdout
    assert not result.stderr and not edit_model(old, from_source=tmp_path / donor).changes


def test_no_weight_is_fetched_from_the_hub(source, fresh, old, tmp_path):
    with serving(source) as server:
        cli.finish(cli.start("edit", old, "--from", REPOSITORY, environment=server.hub_environment(tmp_path / "home")))
    assert metadata(old) == metadata(fresh)
    assert not [path for _, path, _ in server.requests if path.endswith(".safetensors")]


def test_ids_are_matched_by_text(old, tmp_path):
    edit_model(old, from_source=with_specials(tmp_path / "swapped", "<done>", "<turn>"))
    assert metadata(old)[TOKENS][metadata(old)[EOS]] == "<done>"


def test_a_special_token_that_the_file_has_for_an_ordinary_one_is_mended(source, fresh, old):
    edit_model(old, set={TYPES: [*metadata(old)[TYPES][:-2], 1, 1]})
    edit_model(old, from_source=source)
    assert metadata(old) == metadata(fresh)


def test_keys_that_are_named_have_the_last_word(source, old):
    edit_model(old, from_source=source, set={"general.sampling.temp": 2}, remove=[EOT, EOM])
    assert metadata(old)["general.sampling.temp"] == 2 and not {EOT, EOM} & metadata(old).keys()


def test_a_source_without_a_template_leaves_the_file_s_own(source, old):
    write_json(source / "tokenizer_config.json", {"eos_token": "<done>"})
    assert "keeps its own" in succeed("edit", old, "--from", source).stderr
    assert (metadata(old)[TEMPLATE], metadata(old)[EOS]) == (SPOILT[TEMPLATE], 319)


def test_a_reranker_keeps_the_prompt_that_converting_gave_it(source, old):
    edit_model(old, set={f"{TEMPLATE}.rerank": "{query} {document}"})
    edit_model(old, from_source=source)
    assert sorted(metadata(old)[f"{TEMPLATE}s"]) == ["rerank", "tool_use"] and f"{TEMPLATE}.rerank" in metadata(old)


def test_another_start_token_is_pointed_out_and_not_taken(source, old):
    edit_model(old, set={"tokenizer.ggml.bos_token_id": "<turn>"})
    assert "'<turn>' in the file and '<s>' in the source" in succeed("edit", old, "--from", source).stderr
    assert not succeed("edit", old, "--from", source, "--set", "tokenizer.ggml.bos_token_id=<s>").stderr


def test_a_pre_tokenizer_that_is_unknown_does_not_matter(source, fresh, old):
    tokenizer = json.loads((source / "tokenizer.json").read_text("utf-8"))
    split = {"type": "Split", "pattern": {"Regex": "[aeiou]+"}, "behavior": "Isolated", "invert": False}
    tokenizer["pre_tokenizer"]["pretokenizers"].insert(0, split)
    write_json(source / "tokenizer.json", tokenizer)
    assert not succeed("edit", old, "--from", source).stderr
    assert metadata(old) == metadata(fresh)


def test_wrong_sources_change_nothing(source, fresh, old, tmp_path):
    before, weights = old.read_bytes(), source / "model.safetensors"
    save_bpe(tmp_path / "retrained", texts=("zzz qqq xxx jjj zq qx xj jz " * 9, *map(str, range(0, 9999, 7))))
    save_sentencepiece_model(tmp_path / "pieces")
    (tmp_path / "empty").mkdir()
    (tmp_path / "t.jinja").write_text(MENDED)
    renamed = with_specials(tmp_path / "renamed", "<role>", "<done>")
    (renamed / "chat_template.jinja").write_text(MENDED.replace("<turn>", "<role>"))
    bare = save_gguf(tmp_path / "bare.gguf", {"w": np.ones(4, np.float32)})
    for donor, cause in {
        tmp_path / "retrained": "its vocabulary is not the file's",
        tmp_path / "pieces": "its vocabulary is not the file's",
        bare: "its vocabulary is not the file's",
        renamed: "writes '<role>', which the file's vocabulary lacks",
        tmp_path / "empty": "no tokenizer here",
        tmp_path / "t.jinja": "--set-file",
        tmp_path / "absent.gguf": "No such file",
    }.items():
        line = refusal("edit", old, "--from", donor)
        assert cause in line and "--tokenizer" not in line
    assert "no vocabulary" in refusal("edit", bare, "--from", source)
    for donor, output in ((fresh, fresh), (source, weights)):
        assert "overwrite an input" in refusal("edit", old, "--from", donor, "-o", output)
    assert old.read_bytes() == before


def test_a_published_model_is_mended(tmp_path):
    folder = needs.hub_model(needs.SMOLLM)
    path = ggufsmith.convert_model(folder, tmp_path / "m.gguf", "Q8_0").path
    wanted = ggufsmith.open_model(path).metadata
    edit_model(path, set=SPOILT)
    result = edit_model(path, from_source=folder)
    assert ggufsmith.open_model(path).metadata == wanted and not result.warnings


def test_another_converter_s_spelling_is_the_same_vocabulary():
    path = needs.llama_cpp("src/models/ggml-vocab-bert-bge.gguf")
    source = needs.hub_model("sentence-transformers/all-MiniLM-L6-v2")
    assert not edit_model(path, from_source=source, dry_run=True).changes
