"""The Cython kernels: one source, compiled once for each instruction set. `ggufsmith.quant.isa` picks the module."""
