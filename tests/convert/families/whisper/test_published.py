"""OpenAI's models, transcribing in whisper-cli.

The encoder is given 11.5 seconds, which hold the recording. GGUFSMITH_ALL_SIZES=1 gives it its full 30.
"""

import os
import re
import shutil

import numpy as np
import pytest

import ggufsmith
from support import needs, whisper
from support.cli import succeed

TINY, BASE = "openai/whisper-tiny", "openai/whisper-base"
FULL_LENGTH = os.environ.get("GGUFSMITH_ALL_SIZES")
SPOKEN = "and so my fellow americans ask not what your country can do for you ask what you can do for your country"


@pytest.mark.parametrize(("name", "type"), [(TINY, "F16"), (TINY, "Q5_0"), (BASE, "Q4_K")])
def test_the_recording_is_transcribed(name, type, tmp_path):
    # Cut short, base at four bits is near a tie between "ask" and "asked", so it gets the bytes that never change.
    search = "reference" if name == BASE and not FULL_LENGTH else "fast"
    path = ggufsmith.convert_model(needs.hub_model(name), tmp_path, type, search=search).path
    assert ggufsmith.open_model(path).metadata["general.weight_type"] == type
    options = "--threads", 1, "--beam-size", 1, "--no-timestamps", "--audio-ctx", 0 if FULL_LENGTH else 576
    heard = whisper.run("whisper-cli", "-m", path, "-f", needs.shared("data/audio/jfk.wav"), *options).stdout
    words = " ".join(re.findall("[a-z]+", heard.lower()))
    # With less than the length that it was trained on, a model may repeat the last words.
    assert words == SPOKEN if FULL_LENGTH else words.startswith(SPOKEN)
    assert ggufsmith.check_model(path).findings == ()


def test_tiny_as_q4_k_is_the_q5_0_file(tmp_path):
    """Its rows of 384 hold no k-quant."""
    source = needs.hub_model(TINY)
    assert "fallback type (Q5_0)" in succeed("convert", source, "-t", "Q4_K", "-o", tmp_path / "asked.bin").stderr
    succeed("convert", source, "-t", "Q5_0", "-o", tmp_path / "plain.bin")
    assert (tmp_path / "asked.bin").read_bytes() == (tmp_path / "plain.bin").read_bytes()


def test_either_tokenizer_file_gives_the_bytes_of_each_token(tmp_path):
    source = needs.hub_model(TINY)
    tokenizer = needs.module("tokenizers").Tokenizer.from_file(str(source / "tokenizer.json"))
    text = " Ünïcödé 你好 🙂\n\ttext"
    for name in ("vocab.json", "tokenizer.json"):
        path = ggufsmith.convert_model(source, tmp_path, "Q4_0", tokenizer=shutil.copy(source / name, tmp_path)).path
        tokens = ggufsmith.open_model(path).metadata["tokenizer.ggml.tokens"]
        spelled = "".join(tokens[index] for index in tokenizer.encode(text, add_special_tokens=False).ids)
        assert (len(tokens), spelled.encode("utf-8", "surrogateescape")) == (50_257, text.encode())


@pytest.mark.parametrize("bands", [80, 128])
def test_the_mel_filters_are_those_of_transformers(seeded, bands, tmp_path):
    path = ggufsmith.convert_model(seeded(width=64, bands=bands), tmp_path, "F16").path
    filters = np.reshape(ggufsmith.open_model(path).metadata["whisper.mel_filters"], (bands, -1))
    expected = needs.module("transformers").WhisperFeatureExtractor(feature_size=bands).mel_filters.T
    np.testing.assert_allclose(filters, expected, rtol=0, atol=1e-8)
