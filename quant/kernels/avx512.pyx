"""The kernels for AVX-512. Importing them on a CPU without it crashes."""

include "module.pxi"
