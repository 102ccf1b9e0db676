"""Diffusion models in ComfyUI-GGUF's conventions, where tensors keep the names that they have in PyTorch."""

import re
from collections.abc import Collection

from ..architectures.architecture import Architecture, Runtime
from ..architectures.roles import layer_of
from ..quant.types import TensorType as T
from .mixes import Mix

_TOP = r"^(model\.diffusion_model\.|net\.)?"
_TIME_EMBEDDER = re.compile(_TOP + r"(time_in|t_embedder|time_embed|time_embedding|time_text_embed|adaln_single)\.")
# What leads into the blocks or out of them. One list serves all architectures, and so also those that are newer.
_SENSITIVE = re.compile(
    _TOP
    + r"""
    ( (txt|img|time|vector|guidance|conv)_in | input_blocks\.0\.0 | init_x_linear | cond_seq_linear | patchify_proj
    | \w*_(emb|embed|embedder|embedding|projection) | \w*adaln_single | t_embedding_norm | (context|noise)_refiner
    | final_layer | final_linear | modF | head | (conv|norm|proj)_out | out\.2
    )\.
    | pos_embedder\. | \.ff_i\.gate\.weight$
    """,
    re.VERBOSE,
)

_VALUE = re.compile(r"(attn_v|\.to_v|\.v|\.attn\.w[12]v|_attn\.v_proj)\.weight")
_FUSED = re.compile(r"(attn_|attn\.|attention\.)qkv\.weight")
_DOWN = re.compile(
    r"ffn_down|(experts\..*w2|\.ffn\.2|\.ff\.net\.2|\.mlp\.layer2|\.adaln_modulation_mlp\.2|\.feed_forward\.w2)\.weight"
)
_MEDIUM = {"Q3_K_M": T.Q4_K, "Q3_K_L": T.Q5_K, "Q4_K_M": T.Q6_K, "Q5_K_M": T.Q6_K}
_RULES = [
    ("value", _VALUE, _MEDIUM | {"Q2_K": T.Q3_K}),
    ("fused attention", _FUSED, _MEDIUM | {"Q3_K_L": T.Q4_K, "Q4_K_M": T.Q5_K}),
    ("down", _DOWN, _MEDIUM | {"Q4_K_S": T.Q5_K, "Q4_0": T.Q4_1, "Q5_0": T.Q5_1}),
]
# In these mixes, so many value matrices at the start get Q5_K.
_FIRST_VALUES = {"Q3_K_M": 2, "Q4_K_S": 4}


def is_diffusion(architecture: Architecture, names: Collection[str]) -> bool:
    """Files of stable-diffusion.cpp and some others state no architecture, or a made-up one."""
    return architecture.runtime is Runtime.DIFFUSION or (
        any(map(_TIME_EMBEDDER.match, names)) and all(layer_of(name) is None for name in names)
    )


def keeps_type(name: str, shape: tuple[int, ...]) -> bool:
    return len(shape) != 2 or bool(_SENSITIVE.search(name))


def is_value(name: str) -> bool:
    return bool(_VALUE.search(name))


def choose(name: str, mix: Mix, earlier_values: int) -> tuple[T, str]:
    """The type that ComfyUI-GGUF's build of llama-quantize gives a matrix, and the reason for it."""
    if is_value(name) and earlier_values < (first := _FIRST_VALUES.get(mix.name, 0)):
        return T.Q5_K, f"value: first {first} matrices"
    for role, pattern, types in _RULES:
        if mix.name in types and pattern.search(name):
            return types[mix.name], f"{role}: all"
    return mix.base, "base type"
