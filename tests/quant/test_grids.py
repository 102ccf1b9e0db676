"""The IQ types, judged by libggml."""

from concurrent.futures import ThreadPoolExecutor

import pytest

from ggufsmith.quant import codec, grids
from ggufsmith.quant.errors import OptionError
from ggufsmith.quant.types import TensorType
from support.ggml import squared_error

from .samples import each_of, importance_of, least_importance, sample

every_type = each_of(grids.TYPES)


def assert_beats_ggml(ggml, values, type, importance):
    def error(blocks):
        return squared_error(values, ggml.decode(blocks, type), importance)

    errors = {name: error(codec.encode(values, type, importance=importance, search=name)) for name in codec.SEARCHES}
    assert max(errors.values()) <= error(ggml.encode(values, type, importance))
    assert errors["best"] < errors["fast"]


@every_type
@pytest.mark.parametrize("skew", [None, 1, 3])
@pytest.mark.parametrize("distribution", ["gaussian", "heavy-tailed"])
def test_error_is_below_ggmls(ggml, type, distribution, skew):
    assert_beats_ggml(ggml, sample(distribution), type, importance_of(skew) if skew else least_importance(type))


@every_type
def test_error_is_below_ggmls_on_real_weights(ggml, real_weights, type):
    values = real_weights[::4]
    for importance in least_importance(type, values.shape[1]), importance_of(1, values.shape[1]):
        assert_beats_ggml(ggml, values, type, importance)


@each_of(codec.NEEDS_IMPORTANCE)
def test_refuses_to_go_without_needed_importance(type):
    with pytest.raises(OptionError, match="needs an importance matrix"):
        codec.encode(sample(), type)


def test_threads_build_the_tables_once():
    grids._candidates.cache_clear()
    with ThreadPoolExecutor(4) as pool:
        results = list(pool.map(lambda values: codec.encode(values, TensorType.IQ2_S).tobytes(), [sample()] * 4))
    assert len(set(results)) == 1
    assert grids._candidates.cache_info().misses == 1
