"""Seeded weights and importance for the kernel tests."""

import numpy as np
import pytest

from ggufsmith.quant import codec, grids
from ggufsmith.quant.types import TensorType

COLUMNS = 768
FLOATS = [TensorType.F32, TensorType.F16, TensorType.BF16]
QUANTIZED = sorted((type for type in codec.ENCODABLE if type.is_quantized), key=str)
SCALAR = [type for type in QUANTIZED if type not in grids.TYPES]
"""The types whose values are rounded one by one."""

every_search = pytest.mark.parametrize("search", codec.SEARCHES)
with_and_without_importance = pytest.mark.parametrize("weighted", [False, True], ids=["plain", "weighted"])


def each_of(types):
    return pytest.mark.parametrize("type", sorted(types, key=str), ids=str)


def sample(distribution="gaussian", rows=24):
    random, shape = np.random.default_rng(0), (rows, COLUMNS)
    values = random.standard_normal(shape) if distribution == "gaussian" else random.standard_t(3, shape)
    return (0.02 * values).astype(np.float32)


def importance_of(skew, columns=COLUMNS):
    return np.random.default_rng(1).lognormal(0, skew, columns).astype(np.float32)


def least_importance(type, columns=COLUMNS):
    """None, where the type allows that."""
    return np.ones(columns, np.float32) if type in codec.NEEDS_IMPORTANCE else None


def hard_rows():
    """Rows by name, each of which takes a branch that ordinary weights do not."""
    random = np.random.default_rng(3)
    column = np.arange(COLUMNS)

    def noise():
        return 0.02 * random.standard_normal(COLUMNS)

    rows = {
        "zeros": 0 * column,
        "negative zeros": -0.0 * column,
        "one positive value": 0 * column + 0.25,
        "one negative value": 0 * column - 0.37,
        "one value in each group": np.repeat(noise()[::16], 16),
        "near 1e-30": 1e-28 * noise(),
        "subnormal squares": 1e-18 * noise(),
        "subnormal floats": 0 * column + 1e-44,
        "near ggml's threshold for zero": 3e-14 * noise(),
        "subnormal scales": 1e-4 * noise(),
        "large": 1e4 * noise(),
        "an outlier": np.where(column % 256 == 5, 2500, noise()),
        "a negative outlier": np.where(column % 256 == 77, -900, noise()),
        "opposite extremes": np.where(column % 8 < 2, (-1.0) ** column, noise()),
        "empty groups": np.where(column % 128 < 32, noise(), 0),
        "sparse": np.where(random.random(COLUMNS) < 0.05, noise(), 0),
        "all positive": 1 + noise(),
        "all negative": noise() - 1,
        "ties": random.integers(-16, 17, COLUMNS) / 2,
        "ternary": random.integers(-1, 2, COLUMNS) / 8,
        "just below powers of two": np.nextafter(np.float32(2.0 ** (column // 32 - 12)), 0),
        "groups of unlike size": noise() * np.repeat(10 ** random.uniform(-5, 2, COLUMNS // 16), 16),
    }
    return {name: row.astype(np.float32) for name, row in rows.items()}


def hard_matrix():
    return np.stack(list(hard_rows().values()))


def arbitrary(seed):
    """A matrix of arbitrary shape, spread, centre and sparsity, and importance for it."""
    random = np.random.default_rng(seed)
    rows, columns = random.integers(1, 20), 256 * random.integers(1, 4)
    values = random.standard_t(random.uniform(2.5, 30), (rows, columns)) + random.choice([0, 0, 1, -3], (rows, 1))
    values = np.where(random.random(values.shape) < random.choice([0.1, 0.9, 1]), values, 0)
    if random.random() < 0.3:
        values = np.round(4 * values) / 4
    values *= 10 ** random.uniform(-7, 1.5, (rows, 1))
    return values.astype(np.float32), random.lognormal(0, random.uniform(0, 3), columns).astype(np.float32)
