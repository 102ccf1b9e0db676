"""What a GGUF tensor's name says about it. This holds for every architecture, known to `convert` or not."""

import math
import re
from enum import Enum

from .records import find


class Role(Enum):
    """The kinds of tensor that the mixes tell apart. Each value is the pattern of its names."""

    OUTPUT = r"^output\.weight$"
    EMBEDDING = r"^(per_layer_)?token_embd\.weight$"
    VALUE = r"attn_(qkv|qkv_gate|kv_b|v)\.weight"
    KEY = r"attn_k\.weight"
    QUERY = r"attn_q\.weight"
    ATTENTION_OUTPUT = r"attn_output\.weight"
    UP = "ffn_up"
    GATE = "ffn_gate"
    DOWN = "ffn_down"
    OTHER = ""


# Small or sensitive matrices, and those that llama.cpp's operators take only as floats.
_NEVER_QUANTIZED = re.compile(
    r"""
      _norm\.weight | ffn_gate_inp\.weight | altup | laurel | per_layer_model_proj
    | ^(position_embd|token_types)\.weight$ | ssm_conv1d | shortconv\.conv\.weight | attn_rel_b\.weight
    | time_mix_(first|[wva][012]|g[12]|decay_w[12]|lerp_fused)\.weight
    | \.(position_embd|rel_pos|patch_embd|patch_merger) | sam\.(pos_embd|neck\.|net_)
    | (ffn_gate_tid2eid|engram_gate|indexer\.[kq]_proj|conv2d_spatial)\.weight
    | conv_dw | ^a\.(conv1d|gen\.wav\.quant)\. | a\.rvq\.codebook | mm\.a\.code_embd
    """,
    re.VERBOSE,
)
_LAYER = re.compile(r"blk\.(\d{1,9})\.")


def role_of(name: str) -> Role:
    return next(role for role in Role if re.search(role.value, name))


def layer_of(name: str) -> int | None:
    found = _LAYER.match(name)
    return int(found[1]) if found else None


def is_quantizable(name: str, shape: tuple[int, ...], architecture: str = "") -> bool:
    """By llama-quantize's rules, with those in the architecture's record. `projectors` and `diffusion` protect more."""
    if (own := find(architecture).quantizing.never) and re.search(own, name):
        return False
    return math.prod(shape[:-1]) > 1 and name.endswith("weight") and not _NEVER_QUANTIZED.search(name)


def file_order(name: str) -> tuple[int, str]:
    """The order in which llama-quantize visits tensors, and so counts them for the mixes' rules."""
    layer = layer_of(name)
    return -1 if layer is None else layer, name
