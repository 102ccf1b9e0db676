from functools import cache

import pytest

from support import rwkv


@pytest.fixture(scope="session")
def trained(tmp_path_factory):
    """Gives the .pth of a version, alone in its folder. Tests leave it as it is."""

    @cache
    def checkpoint(version, **sizes):
        return rwkv.save(tmp_path_factory.mktemp("trained") / "rwkv-final.pth", rwkv.weights(version, **sizes))

    return checkpoint
