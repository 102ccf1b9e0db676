from functools import cache

import pytest

from support import whisper


@pytest.fixture(scope="session")
def seeded(tmp_path_factory):
    """Gives a checkpoint of the given sizes. Tests leave it as it is."""
    return cache(lambda **sizes: whisper.save(tmp_path_factory.mktemp("seeded"), **sizes))
