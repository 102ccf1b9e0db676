"""The code-book types, judged by libggml and by the gguf package."""

from concurrent.futures import ThreadPoolExecutor

import gguf
import numpy as np
import pytest

from ggufsmith.quant import codec, grids, isa
from ggufsmith.quant.errors import OptionError, WeightError
from ggufsmith.quant.types import TensorType
from support import needs
from support.ggml import squared_error

COLUMNS = 768
every_type = pytest.mark.parametrize("type", sorted(grids.TYPES, key=str), ids=str)
every_search = pytest.mark.parametrize("search", codec.SEARCHES)


def sample(distribution="gaussian", rows=24):
    random, shape = np.random.default_rng(0), (rows, COLUMNS)
    values = random.standard_normal(shape) if distribution == "gaussian" else random.standard_t(3, shape)
    return (0.02 * values).astype(np.float32)


def importance_of(skew, columns=COLUMNS):
    return np.random.default_rng(1).lognormal(0, skew, columns).astype(np.float32)


def least_importance(type, columns=COLUMNS):
    """None, where the type allows that."""
    return np.ones(columns, np.float32) if type in codec.NEEDS_IMPORTANCE else None


def assert_beats_ggml(ggml, values, type, importance):
    def error(blocks):
        return squared_error(values, ggml.decode(blocks, type), importance)

    errors = {name: error(codec.encode(values, type, importance=importance, search=name)) for name in codec.SEARCHES}
    assert max(errors.values()) <= error(ggml.encode(values, type, importance))
    assert errors["best"] < errors["fast"]


@every_type
def test_decodes_any_bytes_as_the_gguf_package_does(type, every_isa):
    blocks = np.random.default_rng(2).integers(0, 256, (101, 7 * type.block_bytes), np.uint8)
    with np.errstate(invalid="ignore"):
        expected = gguf.quants.dequantize(blocks, gguf.GGMLQuantizationType(type.id))
    decoded, numbers = codec.decode(blocks, type), ~np.isnan(expected)
    assert np.array_equal(decoded.view(np.int32)[numbers], expected.view(np.int32)[numbers])
    assert np.isnan(decoded[~numbers]).all()


@every_type
@pytest.mark.parametrize("skew", [None, 1, 3])
@pytest.mark.parametrize("distribution", ["gaussian", "heavy-tailed"])
def test_error_is_below_ggmls(ggml, type, distribution, skew):
    assert_beats_ggml(ggml, sample(distribution), type, importance_of(skew) if skew else least_importance(type))


@every_type
def test_error_is_below_ggmls_on_real_weights(ggml, type):
    path = needs.hub_model(needs.SMOLLM) / "model.safetensors"
    needs.module("torch")
    with needs.module("safetensors").safe_open(path, "pt") as model:
        values = model.get_slice("model.layers.9.mlp.down_proj.weight")[:24].float().numpy()
    for importance in least_importance(type, values.shape[1]), importance_of(1, values.shape[1]):
        assert_beats_ggml(ggml, values, type, importance)


def awkward_rows():
    rows = sample(rows=8)
    rows[0] = 0
    rows[1] = -0.37
    rows[2] *= 1e-28
    rows[3, 5] = 6e4
    rows[4, 32:] = 0
    rows[5] = 1e-44
    rows[6] *= 1e-4  # d is a subnormal half
    rows[7] *= 1e-18  # squares are subnormal floats
    return rows


@every_type
@every_search
def test_bytes_depend_on_neither_instruction_set_nor_chunking(type, search):
    values = np.concatenate([sample("heavy-tailed", rows=11), awkward_rows()])
    for importance in least_importance(type), importance_of(2):
        whole = codec.encode(values, type, importance=importance, search=search)
        for name in isa.available():
            with isa.forced(name):
                chunks = np.split(values, [1, 8])
                parts = [codec.encode(chunk, type, importance=importance, search=search) for chunk in chunks]
            assert np.array_equal(np.concatenate(parts), whole), name


@every_type
@every_search
def test_awkward_blocks_stay_finite_and_near(type, search):
    values, sparse = awkward_rows(), importance_of(1)
    sparse[:300] = 0
    for importance in least_importance(type), sparse:
        decoded = codec.decode(codec.encode(values, type, importance=importance, search=search), type)
        assert np.isfinite(decoded).all()
        assert not decoded[[0, 2, 5, 7]].any()
        for row in 1, 3, 4, 6:
            assert np.linalg.norm(decoded[row] - values[row]) < 0.75 * np.linalg.norm(values[row]), row


@every_type
@every_search
@pytest.mark.parametrize(("value", "cause"), [(np.nan, "NaN"), (-np.inf, "infinite"), (4e8, "over"), (1e30, "over")])
def test_refuses_what_it_cannot_store(type, search, value, cause, every_isa):
    values = sample(rows=9)
    values[7, 300] = value
    with pytest.raises(WeightError, match=f"row 7: .*{cause}"):
        codec.encode(values, type, importance=least_importance(type), search=search)


@pytest.mark.parametrize("type", sorted(codec.NEEDS_IMPORTANCE, key=str), ids=str)
def test_refuses_to_go_without_needed_importance(type):
    with pytest.raises(OptionError, match="needs an importance matrix"):
        codec.encode(sample(), type)


def test_threads_build_the_tables_once():
    grids._candidates.cache_clear()
    with ThreadPoolExecutor(4) as pool:
        results = list(pool.map(lambda values: codec.encode(values, TensorType.IQ2_S).tobytes(), [sample()] * 4))
    assert len(set(results)) == 1
    assert grids._candidates.cache_info().misses == 1
