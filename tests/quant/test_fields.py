from dataclasses import replace

import numpy as np
import pytest

from ggufsmith.quant import codec
from ggufsmith.quant.errors import OptionError, UnsupportedError
from ggufsmith.quant.fields import UNPACKABLE, pack, unpack
from ggufsmith.quant.types import TensorType

TYPES = sorted(UNPACKABLE, key=lambda type: type.id)


def some_fields(type):
    values = np.random.default_rng(0).standard_normal((5, 768), np.float32)
    return unpack(codec.encode(values, type), type)


@pytest.mark.parametrize("type", TYPES, ids=str)
def test_pack_inverts_unpack_on_any_bytes(type, every_isa):
    blocks = np.random.default_rng(1).integers(256, size=(7, 5 * type.block_bytes), dtype=np.uint8)
    assert np.array_equal(pack(unpack(blocks, type)), blocks)


@pytest.mark.parametrize("type", TYPES, ids=str)
def test_fields_give_the_decoded_values_after_codes_change(type):
    fields = some_fields(type)
    codes = np.random.default_rng(2).integers(len(fields.table), size=fields.codes.shape, dtype=np.uint8)
    steps, offsets = (np.repeat(part, fields.group_size, axis=1) for part in (fields.steps, fields.offsets))
    decoded = codec.decode(pack(replace(fields, codes=codes)), type)
    assert np.array_equal(decoded, steps * fields.table[codes] + offsets)


def test_fields_that_do_not_fit_are_refused():
    fields = some_fields(TensorType.Q4_K)
    with pytest.raises(OptionError, match=r"codes of Q4_K must lie in 0\.\.15"):
        pack(replace(fields, codes=fields.codes + 1))
    with pytest.raises(OptionError, match=r"mins of Q4_K must lie in 0\.\.63"):
        pack(replace(fields, mins=-fields.mins))
    with pytest.raises(OptionError, match="shape"):
        pack(replace(fields, scales=fields.scales[:, 1:]))
    with pytest.raises(UnsupportedError, match="cannot unpack F16"):
        unpack(np.zeros((1, 2), np.uint8), TensorType.F16)
