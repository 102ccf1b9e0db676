"""Seeded models of every type, width and vocabulary, judged by whisper-cli and whisper-quantize."""

import json
import shutil
import wave

import pytest
from safetensors.numpy import load_file, save_file

import ggufsmith
from support import needs, whisper
from support.cli import refusal, succeed
from support.memory import on_linux, peak_bytes, save_zeros
from support.tokenizers import update_json, write_json

THEIR_TYPES = ("Q4_0", "Q4_1", "Q5_0", "Q5_1", "Q8_0", "Q2_K", "Q3_K", "Q4_K", "Q5_K", "Q6_K")
OTHER_TYPES = ("F16", "BF16", "IQ4_NL", "IQ4_XS", "IQ3_S")


def convert(source, folder, type):
    return ggufsmith.convert_model(source, folder / "model.bin", type).path


def weight_type(path):
    return ggufsmith.open_model(path).metadata["general.weight_type"]


def hear(path):
    """Takes a second of silence through the encoder and the decoder. Returns the log."""
    with wave.open(str(audio := path.with_name("silence.wav")), "wb") as file:
        file.setparams((1, 2, 16_000, 0, "NONE", ""))
        file.writeframes(bytes(32_000))
    options = "--threads", 1, "--beam-size", 1, "--no-fallback", "--no-timestamps"
    done = whisper.run("whisper-cli", "-m", path, "-f", audio, *options)
    assert done.stdout.strip(), done.stderr[-3000:]
    return done.stderr


@pytest.mark.parametrize("type", [*THEIR_TYPES, *OTHER_TYPES])
def test_every_type_runs(seeded, type, tmp_path):
    path = convert(seeded(), tmp_path, type)
    assert weight_type(path) == type
    hear(path)


@pytest.mark.parametrize(("width", "type", "got"), [(64, "Q6_K", "Q8_0"), (64, "Q2_K", "Q4_0"), (48, "Q4_K", "F16")])
def test_rows_that_a_type_cannot_hold_still_give_a_file_that_runs(seeded, width, type, got, tmp_path):
    path = convert(seeded(width=width), tmp_path, type)
    assert weight_type(path) == got
    hear(path)


@pytest.mark.parametrize(("vocabulary", "bands", "languages"), [(51_864, 80, 0), (51_865, 80, 99), (51_866, 128, 100)])
def test_english_only_and_multilingual(seeded, vocabulary, bands, languages, tmp_path):
    path = convert(seeded(width=64, vocabulary=vocabulary, bands=bands), tmp_path, "F16")
    assert len(ggufsmith.open_model(path).metadata["tokenizer.ggml.tokens"]) == 50_256 + bool(languages)
    log = " ".join(hear(path).split())
    assert f"n_vocab = {vocabulary}" in log and (not languages or f"n_langs = {languages}" in log)


@pytest.fixture(scope="module")
def half(seeded, tmp_path_factory):
    return convert(seeded(), tmp_path_factory.mktemp("half"), "F16")


@pytest.mark.parametrize("type", ["Q4_0", "Q5_1", "Q8_0", "Q3_K", "Q6_K"])
def test_the_reference_search_gives_the_file_of_whisper_quantize(seeded, half, type, tmp_path):
    whisper.run("whisper-quantize", half, tmp_path / "theirs.bin", type.lower())
    succeed("quantize", "--search", "reference", half, tmp_path / "quantized.bin", type)
    succeed("convert", "--search", "reference", seeded(), "-o", tmp_path / "converted.bin", "-t", type)
    assert len({path.read_bytes() for path in tmp_path.iterdir()}) == 1


def test_inspect_knows_it_by_its_magic(half, tmp_path):
    found = json.loads(succeed("inspect", shutil.copy(half, tmp_path / "misnamed.gguf"), "--json").stdout)
    assert (found["format"], found["metadata"]["whisper.encoder.embedding_length"]) == ("whisper.cpp", 256)
    assert {tensor["name"]: tensor["shape"] for tensor in found["tensors"]}["encoder.conv1.weight"] == [256, 80, 3]


def test_options_that_whisper_cpp_cannot_follow_are_refused(seeded, half, tmp_path):
    assert "use --format whisper.cpp" in refusal("convert", seeded(), "--format", "gguf", "-o", tmp_path)
    assert "not written in F32" in refusal("convert", seeded(), "-t", "F32", "-o", tmp_path)
    assert "cannot be split" in refusal("convert", seeded(), "--split-max-size", "1M", "-o", tmp_path)
    assert "in one type" in refusal("quantize", "--token-embedding-type", "Q8_0", half, tmp_path / "a.bin", "Q4_0")
    assert not any(tmp_path.iterdir())


@pytest.mark.parametrize(
    ("file", "changes", "said"),
    [
        ("config.json", {"vocab_size": 51_900}, "only Whisper's own 51,864 to 51,866"),
        ("config.json", {"vocab_size": 51_864}, "<|endoftext|> has the id 50257, where whisper.cpp expects 50256"),
        ("config.json", {"encoder_ffn_dim": 128}, "encoder_ffn_dim"),
        ("config.json", {"activation_function": "relu"}, "activation_function"),
        ("config.json", {"decoder_attention_heads": 5}, "cannot be shared among 2 and 5 heads"),
        ("config.json", {"decoder_layers": 2}, "model.decoder.layers.1."),
        ("preprocessor_config.json", {"sampling_rate": 8000}, "whisper.cpp has only 16000"),
    ],
)
def test_a_model_that_whisper_cpp_would_get_wrong_is_refused(seeded, file, changes, said, tmp_path):
    path = shutil.copytree(seeded(width=64, bands=80), tmp_path / "source") / file
    write_json(path, (json.loads(path.read_text()) if path.exists() else {}) | changes)
    assert said in refusal("convert", path.parent, "-o", tmp_path)


@pytest.mark.parametrize("says_tied", [True, False])
def test_a_stored_head_must_equal_the_embedding(seeded, says_tied, tmp_path):
    source = shutil.copytree(seeded(width=64, bands=80), tmp_path / "source")
    clean = convert(source, tmp_path, "F16").read_bytes()
    update_json(source / "config.json", tie_word_embeddings=says_tied)
    if not says_tied:
        assert "proj_out.weight: this weight is missing" in refusal("convert", source, "-o", tmp_path)
    weights = load_file(path := source / "model.safetensors")
    weights["proj_out.weight"] = weights["model.decoder.embed_tokens.weight"].copy()
    save_file(weights, path)
    assert convert(source, tmp_path, "F16").read_bytes() == clean
    weights["proj_out.weight"][-1, -1] += 0.01
    save_file(weights, path)
    assert "proj_out.weight differs" in refusal("convert", source, "-o", tmp_path)


def test_a_tied_matrix_may_be_stored_as_the_head(seeded, tmp_path):
    source = shutil.copytree(seeded(width=64, bands=80), tmp_path / "source")
    clean = convert(source, tmp_path, "F16").read_bytes()
    weights = load_file(path := source / "model.safetensors")
    weights["proj_out.weight"] = weights.pop("model.decoder.embed_tokens.weight")
    save_file(weights, path)
    assert convert(source, tmp_path, "F16").read_bytes() == clean


@on_linux
def test_memory_does_not_follow_the_size_of_a_tensor(seeded, tmp_path):
    """At the width of large-v3, whose embedding is 266 MB as float32."""
    transformers = needs.module("transformers")
    config = transformers.WhisperConfig.from_pretrained(seeded())
    config.update({"d_model": 1280, "encoder_ffn_dim": 5120, "decoder_ffn_dim": 5120})
    with needs.module("torch").device("meta"):
        shapes = {name: tensor.shape for name, tensor in transformers.WhisperModel(config).state_dict().items()}
    config.save_pretrained(tmp_path)
    save_zeros(tmp_path / "model.safetensors", shapes)
    peak = peak_bytes("convert", tmp_path, "--tokenizer", seeded(), "-o", tmp_path / "out.bin", "--threads", 2)
    print(f"{peak / 1e6:.0f} MB")
    assert peak < 200e6
