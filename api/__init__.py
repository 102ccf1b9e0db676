"""Convert, quantize and inspect GGUF models."""
