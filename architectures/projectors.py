"""A projector (`mmproj`): the input that llama.cpp reserves memory for, and the weights that it cannot use quantized.

A quantized tensor serves only as the first operand of a matrix product, or as a table to take rows from. The graphs in
tools/mtmd also transpose, add, interpolate and convolve with weights, and read some on the host.
"""

import re
from collections.abc import Collection, Mapping
from typing import NamedTuple

from ..formats.metadata import Value, whole_number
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

# Towers that take images of any size warm up with so many tokens a side, each of so many patches a side.
_WARM_UP_SIDES = {
    r"qwen[23](\.5)?vl_merger|qwen2\.5o|glm4v|exaone4_5": (46, 2),
    "pixtral|lfm2": (16, 2),
    "gemma4u?v": (16, 3),
}
_WINDOW_MASKS = re.compile(r"qwen2\.5(vl_merger|o)|exaone4_5")
_AUDIO_FRAMES = 3000


class WarmUp(NamedTuple):
    positions: int
    """Patches of an image, or frames of a sound."""
    values: int
    """For each, outside the layers: the input, its copy for a convolution, and any masks."""


def warm_up(metadata: Mapping[str, Value], modality: str) -> WarmUp:
    if modality == "audio":
        return WarmUp(_AUDIO_FRAMES // 2, 4 * whole_number(metadata, "clip.audio.num_mel_bins"))
    kinds, patch = kinds_of(metadata), max(whole_number(metadata, "clip.vision.patch_size"), 1)
    sides = (
        tokens * patches
        for pattern, (tokens, patches) in _WARM_UP_SIDES.items()
        if any(re.fullmatch(pattern, kind) for kind in kinds)
    )
    positions = next(sides, whole_number(metadata, "clip.vision.image_size") // patch) ** 2 + 1
    masks = positions // 2 if any(map(_WINDOW_MASKS.fullmatch, kinds)) else 0  # in F16
    return WarmUp(positions, 2 * 3 * patch**2 + masks)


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
