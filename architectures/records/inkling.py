"""Inkling."""

from ..architecture import Architecture, Quantizing, Runtime

_INKLING_KEPT = r"(_conv|_clip|_res_query|attn_rel_bias)\.weight|\.loop_"

RECORDS = (
    Architecture("inkling2", runtime=Runtime.NEWER_LLAMA_CPP, quantizing=Quantizing(never=_INKLING_KEPT)),
    Architecture("inkling2_loop", runtime=Runtime.NEWER_LLAMA_CPP, quantizing=Quantizing(never=_INKLING_KEPT)),
)  # fmt: skip
