"""The kernels for AVX2. Importing them on a CPU without it crashes."""

include "module.pxi"
