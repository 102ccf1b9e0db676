"""How a block is encoded: the types, the kernels, and the threads that run them."""
