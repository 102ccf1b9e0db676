"""`load_rwkv`, against rwkv.cpp's expected logits and the `rwkv` package."""

import numpy as np
import pytest

import ggufsmith
from ggufsmith.run.rwkv import parameters
from support import needs, rwkv
from support.checkpoints import save_gguf, save_llama

TEXT = b"The quick brown fox"


def one_by_one(model, tokens):
    state = None
    for token in tokens:
        logits, state = model.forward(token, state)
    return logits, state


def expected_logits(name):
    return np.fromfile(needs.shared(f"data/rwkv/expected-logits-{name}.bin"), np.float32)


@pytest.mark.parametrize(
    ("name", "version"), [("4v0-660K", "4"), ("5v1-730K", "5.1"), ("5v2-730K", "5.2"), ("7v0-834K", "7")]
)
def test_the_tiny_models_give_their_expected_logits(name, version):
    model = ggufsmith.load_rwkv(rwkv.tiny(name, "FP32"))
    assert (model.version, model.vocab_size) == (version, 256)
    serial, at_once = one_by_one(model, b'"in')[0], model.forward(b'"in')[0]
    for first, second in (serial, expected_logits(name)), (at_once, expected_logits(name)), (serial, at_once):
        np.testing.assert_allclose(first, second, rtol=0, atol=1e-4)


@pytest.mark.parametrize("type", ["Q5_0", "Q5_1"])
def test_version_6_is_as_close_as_five_bits_allow(type):
    """Its expected logits are those of an FP32 model that is not among the data."""
    model, expected = ggufsmith.load_rwkv(rwkv.tiny("6v0-3m", type)), expected_logits("6v0-3m")
    logits = model.forward(b'"in')[0]
    assert np.linalg.norm(logits - expected) < 0.01 * np.linalg.norm(expected)
    np.testing.assert_allclose(one_by_one(model, b'"in')[0], logits, rtol=0, atol=1e-4)


@pytest.mark.parametrize("version", rwkv.VERSIONS)
def test_a_checkpoint_gives_the_logits_of_the_rwkv_package(trained, version):
    model, expected = ggufsmith.load_rwkv(trained(version)), rwkv.logits(trained(version), version, TEXT)
    np.testing.assert_allclose(model.forward(TEXT)[0], expected, rtol=0, atol=1e-4)
    np.testing.assert_allclose(one_by_one(model, TEXT)[0], expected, rtol=0, atol=1e-4)


@pytest.mark.parametrize("version", ["4", "5.2", "6", "7"])
def test_a_long_text_may_be_cut_anywhere(trained, version):
    model, rng = ggufsmith.load_rwkv(trained(version)), np.random.default_rng(0)
    tokens, state = rng.integers(256, size=600), None
    for piece in np.split(tokens, np.sort(rng.choice(np.arange(1, 600), 5, replace=False))):
        logits, state = model.forward(piece, state)
    np.testing.assert_allclose(logits, model.forward(tokens)[0], rtol=0, atol=1e-4)


@pytest.mark.parametrize("version", ["4", "7"])
def test_a_state_can_be_continued_twice_and_saved(trained, version, tmp_path):
    model = ggufsmith.load_rwkv(trained(version))
    _, state = model.forward(TEXT)
    np.savez(tmp_path / "state.npz", **state._asdict())
    first = model.forward(b" jumps", state)[0]
    assert not np.allclose(model.forward(b" naps", state)[0], first, atol=1e-2)
    assert np.array_equal(model.forward(b" jumps", state)[0], first)
    assert np.array_equal(model.forward(b" jumps", ggufsmith.RwkvState(**np.load(tmp_path / "state.npz")))[0], first)


def test_weights_that_are_not_held_are_read_in_pieces(trained, monkeypatch):
    held = ggufsmith.load_rwkv(trained("7")).forward(TEXT)[0]
    monkeypatch.setattr(parameters, "HELD_VALUES", 1000)
    monkeypatch.setattr(parameters, "SLAB_VALUES", 5000)
    np.testing.assert_allclose(ggufsmith.load_rwkv(trained("7")).forward(TEXT)[0], held, rtol=0, atol=1e-5)


@pytest.mark.parametrize(
    ("tokens", "said"),
    [
        ([1, 256], "token 256 at position 1 is out of range: this model has 0 to 255"),
        (-1, "token -1 at position 0 is out of range"),
        ([], "no tokens"),
        ("text", "must be an integer"),
        ([1.0], "must be an integer"),
        (np.ones((2, 2), int), "flat sequence"),
    ],
)
def test_wrong_tokens_are_refused(trained, tokens, said):
    with pytest.raises(ggufsmith.OptionError, match=said):
        ggufsmith.load_rwkv(trained("4")).forward(tokens)


def test_the_state_of_another_model_is_refused(trained):
    _, state = ggufsmith.load_rwkv(trained("4")).forward(1)
    with pytest.raises(ggufsmith.OptionError, match="not one of this model's"):
        ggufsmith.load_rwkv(trained("7")).forward(1, state)


def test_other_models_are_refused(tmp_path):
    with pytest.raises(ggufsmith.UnsupportedError, match="not the weights of RWKV"):
        ggufsmith.load_rwkv(save_llama(tmp_path / "llama"))
    with pytest.raises(ggufsmith.UnsupportedError, match="its architecture is 'llama'"):
        ggufsmith.load_rwkv(save_gguf(tmp_path / "llama.gguf", {}))
