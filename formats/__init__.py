"""How bytes lie in a file: byte sources, lazy tensors, and the reader and writer of each file format."""
