"""RWKV as GGUF, judged by llama.cpp."""

import json
import shutil

import numpy as np
import pytest
from tokenizers import Tokenizer

import ggufsmith
from support import llama, needs, rwkv
from support.checkpoints import stored_tensors
from support.cli import refusal, succeed
from support.families import run_faults

TEXT = "The quick brown fox"
WORLD = "data/rwkv/rwkv_vocab_v20230424.txt"
MIXED_TEXT = "Hello, \\n 'world' \"quoted\"\n\n\tnaïve 你好，世界 🙂 x\\y <s> def f():\r\n    return 1234567"


def convert(source, folder, type="F32", *options):
    succeed("convert", source, "-o", folder / "model.gguf", "-t", type, *options)
    return folder / "model.gguf"


def error_in_llama_cpp(path, reference, **options):
    """At the worst position."""
    run = llama.evaluate(path, TEXT, **options)
    assert (bytes(run.tokens), run.load_warnings, run_faults(run)) == (TEXT.encode(), [], [])
    model, state, expected = ggufsmith.load_rwkv(reference), None, []
    for token in run.tokens:
        logits, state = model.forward([token], state)
        expected.append(logits)
    return llama.row_errors(run.values, np.array(expected)).max()


def tokenized(path, text, folder):
    (folder / "text").write_bytes(text.encode())
    said = llama.run("llama-tokenize", "-m", path, "-f", folder / "text", "--ids", "--no-escape", "--log-disable")
    return json.loads(said.splitlines()[0])


@pytest.mark.parametrize(
    ("version", "architecture"), [("5.1 gated", "rwkv6"), ("5.2", "rwkv6"), ("6", "rwkv6"), ("7", "rwkv7")]
)
def test_llama_cpp_gives_the_logits_of_the_checkpoint(trained, version, architecture, tmp_path):
    path = convert(trained(version), tmp_path)
    assert ggufsmith.open_model(path).metadata["general.architecture"] == architecture
    assert error_in_llama_cpp(path, trained(version)) < 1e-4
    assert error_in_llama_cpp(path, path) < 1e-4
    assert error_in_llama_cpp(path, trained(version), older=True) < 1e-4
    assert ggufsmith.check_model(path).findings == ()


@pytest.mark.parametrize(("name", "type"), [("5v2-730K", "FP32"), ("6v0-3m", "Q5_1"), ("7v0-834K", "FP32")])
def test_llama_cpp_gives_the_logits_of_a_rwkv_cpp_file(name, type, tmp_path):
    assert error_in_llama_cpp(convert(source := rwkv.tiny(name, type), tmp_path), source) < 1e-4


def test_one_layer_of_version_7_has_no_value_residual(trained, tmp_path):
    assert error_in_llama_cpp(path := convert(trained("7", layers=1), tmp_path), path) < 1e-4


@pytest.mark.parametrize("version", ["5.2", "6", "7"])
@pytest.mark.parametrize("type", ["F16", "BF16", "Q8_0", "Q5_0", "Q4_K_M", "Q2_K", "IQ4_XS", "IQ3_S"])
def test_one_command_gives_any_type(trained, version, type, tmp_path):
    path = convert(trained(version, hidden=256, layers=2), tmp_path, type)
    assert error_in_llama_cpp(path, path, exact_products=True) < 1e-4
    assert error_in_llama_cpp(path, path) < 0.1  # llama.cpp also rounds the activations, to 8 bits


@pytest.mark.parametrize("version", ["6", "7"])
def test_types_and_bytes_are_those_of_llama_quantize(trained, version, tmp_path):
    source = trained(version, hidden=256, layers=2)
    llama.run("llama-quantize", convert(source, tmp_path), tmp_path / "theirs.gguf", "Q4_K_M", 1)
    ours = convert(source, tmp_path, "Q4_K_M", "--search", "reference")
    assert stored_tensors(ours) == stored_tensors(tmp_path / "theirs.gguf")


def test_the_evaluator_undoes_the_rescaling_that_other_converters_apply(trained, tmp_path):
    plain, halved = convert(trained("6"), tmp_path), tmp_path / "halved.gguf"
    succeed("edit", plain, "-o", halved, "--set", "rwkv6.rescale_every_n_layers=1")
    assert error_in_llama_cpp(halved, plain) > 0.05
    assert error_in_llama_cpp(halved, halved) < 1e-3


@pytest.mark.parametrize("version", ["4", "5.1"])
def test_a_version_that_llama_cpp_lacks_points_to_rwkv_cpp(trained, version, tmp_path):
    said = refusal("convert", trained(version), "-o", tmp_path / "model.gguf")
    assert f"llama.cpp cannot run RWKV {version}; convert it with --format rwkv.cpp" in said
    assert not any(tmp_path.iterdir())


def test_the_world_vocabulary_tokenizes_as_in_the_rwkv_package(trained, tmp_path):
    source = trained("7", hidden=64, layers=1, vocabulary=65536)
    assert "rwkv_vocab_v20230424.txt" in refusal("convert", source, "-o", tmp_path)
    path = convert(source, tmp_path, "Q8_0", "--tokenizer", needs.shared(WORLD))
    judge = needs.module("rwkv.rwkv_tokenizer").TRIE_TOKENIZER(needs.shared(WORLD))
    sample = np.random.default_rng(0).choice(np.arange(257, 65530), 3000)
    text = MIXED_TEXT + b"".join(judge.idx2token[index] for index in sample).decode(errors="ignore")
    assert tokenized(path, text, tmp_path) == judge.encode(text)
    metadata = ggufsmith.open_model(path).metadata
    assert [metadata["tokenizer.ggml.eot_token_id"]] == judge.encode("\n\n")
    succeed("check", path)
    assert llama.evaluate(path, TEXT).load_warnings == []

    (beside := tmp_path / "beside").mkdir()
    shutil.copy(needs.shared(WORLD), beside)
    assert convert(shutil.copy(source, beside), beside, "Q8_0").read_bytes() == path.read_bytes()


def test_a_pile_model_takes_its_tokenizer_json(trained, tmp_path):
    source, tokenizer = (
        trained("7", hidden=64, layers=1, vocabulary=50304),
        needs.shared("data/rwkv/20B_tokenizer.json"),
    )
    assert "20B_tokenizer.json" in refusal("convert", source, "-o", tmp_path)
    path = convert(source, tmp_path, "Q8_0", "--tokenizer", tokenizer)
    assert tokenized(path, MIXED_TEXT, tmp_path) == Tokenizer.from_file(str(tokenizer)).encode(MIXED_TEXT).ids
    assert llama.evaluate(path, TEXT).load_warnings == []


def test_256_tokens_are_bytes(trained, tmp_path):
    assert bytes(tokenized(convert(trained("7"), tmp_path), MIXED_TEXT, tmp_path)) == MIXED_TEXT.encode()


@pytest.mark.parametrize(
    ("line", "said"),
    [
        ("2 __import__('os').getcwd() 1", "line 2 is not an id, a quoted token and its length"),
        ("2 'ab' 3", "line 2 is not an id"),
        (r"2 '\N{no such name}' 1", "line 2 is not an id"),
        ("2 b'é' 2", "line 2 is not an id"),
        ("1 'b' 1", "out of order"),
        ("300 'b' 1", "256"),
    ],
)
def test_a_damaged_world_vocabulary_is_refused(trained, line, said, tmp_path):
    (vocabulary := tmp_path / "vocabulary.txt").write_text(f"1 'a' 1\n{line}\n", encoding="utf-8")
    assert said in refusal("convert", trained("7"), "-o", tmp_path, "--tokenizer", vocabulary)
