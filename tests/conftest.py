"""Fixtures that several rooms' tests share."""

import signal
from functools import cache

import numpy as np
import pytest

import ggufsmith
from support import loading, rwkv, tiny_models
from support.cases import CASES
from support.checkpoints import save_llama

# A shell starts a background job with SIGINT ignored, and the tests of Ctrl-C would inherit that.
signal.signal(signal.SIGINT, signal.default_int_handler)


@pytest.fixture
def checkpoint(tmp_path):
    return save_llama(tmp_path / "Tiny-1M")


@pytest.fixture
def out(tmp_path):
    """An empty folder, in which anything left behind shows."""
    (tmp_path / "out").mkdir()
    return tmp_path / "out"


@pytest.fixture(scope="session")
def large(tmp_path_factory):
    """A checkpoint that takes long enough to be interrupted, and the bytes that `--search reference` makes of it."""
    folder = tmp_path_factory.mktemp("large")
    checkpoint = save_llama(folder / "Tiny-1M", hidden_size=512, intermediate_size=4096, num_hidden_layers=8)
    return checkpoint, ggufsmith.convert_model(checkpoint, folder, search="reference", threads=1).path.read_bytes()


@pytest.fixture(scope="session")
def loader():
    with loading.Loader() as running:
        yield running


@pytest.fixture(scope="session")
def originals(tmp_path_factory):
    """One tiny Llama with a tokenizer, by type. These files are shared, and must not be changed."""
    folder = tmp_path_factory.mktemp("originals")
    source = save_llama(folder / "checkpoint")
    (source / "chat_template.jinja").write_text("{% for message in messages %}{{ message.content }}{% endfor %}" * 20)
    return {type: ggufsmith.convert_model(source, folder / f"{type}.gguf", type).path for type in ("F16", "Q4_K_M")}


@pytest.fixture
def model(originals, tmp_path):
    """A copy of the quantized one."""
    path = tmp_path / "model.gguf"
    path.write_bytes(originals["Q4_K_M"].read_bytes())
    return path


def _write_text(path, seed):
    random = np.random.default_rng(seed)
    words = ["".join(random.choice(list("etaoinshrdlucmfw"), random.integers(2, 8))) for _ in range(3000)]
    path.write_text(" ".join(words))
    return path


@pytest.fixture(scope="session")
def text(tmp_path_factory):
    return _write_text(tmp_path_factory.mktemp("text") / "seen.txt", 1)


@pytest.fixture(scope="session")
def unseen(tmp_path_factory):
    return _write_text(tmp_path_factory.mktemp("text") / "unseen.txt", 2)


@pytest.fixture(scope="session")
def saved(tmp_path_factory):
    """The folder of a row of `CASES`, built once."""
    folders = {}

    def folder(name):
        if name not in folders:
            folders[name] = tiny_models.save(CASES[name].build(), tmp_path_factory.mktemp("model"))
        return folders[name]

    return folder


@pytest.fixture(scope="session")
def trained(tmp_path_factory):
    """Gives the .pth of a version, alone in its folder. Tests leave it as it is."""

    @cache
    def checkpoint(version, **sizes):
        return rwkv.save(tmp_path_factory.mktemp("trained") / "rwkv-final.pth", rwkv.weights(version, **sizes))

    return checkpoint
