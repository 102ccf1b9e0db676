"""Runs RWKV in NumPy, so that a file can be checked without another runtime."""
