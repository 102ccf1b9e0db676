"""Draft models for speculative decoding, which serve targets of any architecture."""

from ..architecture import Architecture, Runtime

RECORDS = (
    Architecture("dflash", runtime=Runtime.NEWER_LLAMA_CPP),
    Architecture("eagle3", runtime=Runtime.NEWER_LLAMA_CPP),
)  # fmt: skip
