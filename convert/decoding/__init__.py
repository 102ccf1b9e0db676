"""Weights that were published quantized, and are decoded as they are read."""
