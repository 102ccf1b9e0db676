"""Prints a digest of every encoding of the same weights, and of its decoding, to compare builds of the kernels."""

import zlib
from itertools import product

import numpy as np

from ggufsmith.quant import codec

# Integers and exact operations alone, so that every platform starts from the same bits.
rng = np.random.default_rng(0)
weights = (rng.integers(-2000, 2000, (3, 21, 512)).prod(axis=0) / 2.0**35).astype(np.float32)
weights[0], weights[1], weights[2, 7] = 0, 0.25, 400  # an outlier that even F8_E4M3 holds
weights[3] *= 2.0**-100
weights[4] = rng.integers(-16, 17, 512) / 2  # ties
importance = (rng.integers(1, 100, 512) ** 2).astype(np.float32)

for type, search, weighted in product(sorted(codec.ENCODABLE, key=str), codec.SEARCHES, (False, True)):
    if weighted or type not in codec.NEEDS_IMPORTANCE:
        blocks = codec.encode(weights, type, importance=importance if weighted else None, search=search)
        print(type, search, weighted, zlib.crc32(blocks), zlib.crc32(codec.decode(blocks, type)))
