import pytest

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
