"""The weights of a projector (`mmproj`) that llama.cpp cannot use in a quantized type.

A quantized tensor serves only as the first operand of a matrix product, or as a table to take rows from. The graphs in
tools/mtmd also transpose, add, interpolate and convolve with weights, and read some on the host.
"""

import re
from collections.abc import Collection, Mapping

from ..quant.types import TensorType

ARCHITECTURE = "clip"

_KIND_KEY = re.compile(r"clip\.([\w.]+\.)?projector_type")
# A weight of more than two dimensions is a convolution's kernel, unless it is one of these stacks of matrices.
_STACKS = re.compile(r"_exps\.|^a\.gen\.code\.|codebook|_embd\.weight$(?<!patch_embd\.weight)|\.rest\.(in|out)_proj")
_FLOATS_ONLY = re.compile(
    r"""
      ^v\.sam\.(pos_embd|blk\.\d+\.attn\.pos_[hw])\.  # interpolated
    | ^v\.class_position_embd\. | ^a\..*position_embd\.  # added
    | ^a\.gen\.enc\.quant\.\w+\.codebook\.  # squared
    """,
    re.VERBOSE,
)
_F32_ONLY = re.compile(
    r"""
      ^a\..*\.(conv_dw|dw)\.weight$  # ggml_ssm_conv
    | ^a\.gen\.(nar\.time|frame_pos|prosody_head|prosody_proj|g2p)\.  # read on the host
    """,
    re.VERBOSE,
)
# Other kinds use these names for ordinary matrices.
_FLOATS_ONLY_BY_KIND = {
    "gemma3": r"mm\.input_projection\.",  # transposed
    "moshi": r"a\.codec\.vq\.\w+\.codebook\.",  # squared
    # The rest are read on the host.
    "chatterbox": r"a\.gen\.(code|t3|hift\.m_source)\.",
    "chatterbox_spkenc": r"a\.(ve|cenc)\.",
    "kokoro": r"a\.gen\.(bert_enc|pred\.text_encoder|pred\.duration_proj|dec\.generator\.m_source)\.",
    "tiny_voca": r"a\.gen\.(tok|stress)_embd\.",
}
# These kinds take rows from `v.position_embd`. The others add it, or interpolate it first.
_LOOK_UP_POSITIONS = re.compile(r"mlp|ldp|ldpv2|adapter|resampler|minicpm.*|gemma4u?v")
_WHISPERS = frozenset({"qwen2a", "voxtral", "musicflamingo"})


def kinds_of(metadata: Mapping[str, object]) -> frozenset[str]:
    """A file has one projector type, or one for each of vision, audio and audio generation."""
    return frozenset(value for key, value in metadata.items() if _KIND_KEY.fullmatch(key) and isinstance(value, str))


def needs_floats(name: str, shape: tuple[int, ...], kinds: Collection[str]) -> bool:
    if name == "v.position_embd.weight":
        return not any(map(_LOOK_UP_POSITIONS.fullmatch, kinds))
    return bool(
        (len(shape) > 2 and not _STACKS.search(name))
        or _FLOATS_ONLY.search(name)
        or _F32_ONLY.search(name)
        or any(re.match(pattern, name) for kind, pattern in _FLOATS_ONLY_BY_KIND.items() if kind in kinds)
    )


def needs_f16(name: str, kinds: Collection[str]) -> bool:
    """Build 9222 aborts on a kernel of Whisper's convolutions in any other type."""
    return bool(re.fullmatch(r"a\.conv1d\.\d\.weight", name)) and not _WHISPERS.isdisjoint(kinds)


def unusable(name: str, shape: tuple[int, ...], type: TensorType, kinds: Collection[str]) -> bool:
    """Whether llama.cpp fails on this tensor in this type, at the latest when it is given an image or a sound."""
    if len(shape) == 2 and _F32_ONLY.search(name):
        return type is not TensorType.F32
    return type.is_quantized and needs_floats(name, shape, kinds)
