import numpy as np
import pytest

from support import tiny_models
from support.families import CASES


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
