import pytest

import ggufsmith
from support.checkpoints import save_llama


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
