import numpy as np
import pytest

from ggufsmith.formats.checkpoint import Checkpoint
from ggufsmith.quant import isa
from support import needs
from support.ggml import Ggml


@pytest.fixture(scope="session")
def ggml():
    return Ggml(needs.llama_cpp("lib/libggml-base.so"))


@pytest.fixture(params=isa.available())
def every_isa(request):
    with isa.forced(request.param):
        yield request.param


@pytest.fixture(scope="session")
def real_weights():
    """Rows of 512 from each kind of matrix in a published model, at three depths."""
    tensors = Checkpoint.open(needs.hub_model(needs.SMOLLM)).tensors
    names = [name for name in tensors if "_proj" in name and name.split(".")[2] in ("0", "14", "29")]
    return np.concatenate([tensors[name].values(0, 16)[:, :512] for name in sorted(names)])
