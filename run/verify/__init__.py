"""Compares a GGUF file, as the user's llama.cpp runs it, with its checkpoint, as transformers runs it.

No family's rules are used here, so a wrong mapping cannot cancel out, and files from any converter can be verified.
"""
