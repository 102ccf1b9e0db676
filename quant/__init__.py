"""Arrays only: the type table, the kernels and the mixes."""
