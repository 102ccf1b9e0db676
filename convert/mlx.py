"""Tells MLX checkpoints from transformers', and refuses those in which MLX has changed the weights.

MLX keeps the file names and config.json, but may stack experts, transpose matrices and convolutions, and add 1 to
norms. The last of these leaves no trace in a name or a shape.
"""

import re
from collections.abc import Mapping

from ..formats import safetensors
from ..formats.checkpoint import Checkpoint
from ..formats.tensors import Foreign, Tensor
from ..quant.errors import UnsupportedError

# The model types whose float weights mlx-lm and mlx-vlm save with transformers' values and shapes.
_UNCHANGED = (
    *("gemma2", "gemma3", "gemma3_text", "gemma4", "gemma4_text", "glm4", "granite", "llama"),
    *("ministral3", "mistral", "mistral3", "olmo2", "phi3", "qwen2", "qwen3", "smollm3"),
    *("bert", "xlm-roberta"),
)
_OWN_NAME = re.compile(r"\.switch_(mlp|glu)\.|^model\.h\.0\.attn\.c_attn\.")
_DEPTHWISE_CONVOLUTION = re.compile(r"\.((linear_attn|mixer)\.conv1d|conv\.conv)\.weight$")


def refuse_mlx(checkpoint: Checkpoint) -> None:
    if sign := _sign_in_tensors(checkpoint.stored) or _sign_in_header(checkpoint):
        raise UnsupportedError.of(
            "unsupported-format",
            checkpoint.repository.name,
            f"this is an MLX checkpoint ({sign}), whose weights are not those that transformers has",
            "convert the Hugging Face checkpoint that it was made from",
        )


def _sign_in_tensors(tensors: Mapping[str, Tensor]) -> str | None:
    for name, tensor in tensors.items():
        if isinstance(tensor, Foreign) and tensor.dtype == "U32" and f"{name.removesuffix('weight')}scales" in tensors:
            return f"{name!r:.200} is quantized in MLX's way"
        if _OWN_NAME.search(name):
            return f"{name!r:.200} is MLX's name"
        # PyTorch has (channels, 1, kernel).
        if len(tensor.shape) == 3 and tensor.shape[1] > tensor.shape[2] == 1 and _DEPTHWISE_CONVOLUTION.search(name):
            return f"{name!r:.200} has MLX's order of axes"
    return None


def _sign_in_header(checkpoint: Checkpoint) -> str | None:
    if not (filename := checkpoint.filenames[0]).endswith(".safetensors"):
        return None
    if safetensors.framework(checkpoint.sources[0]) != "mlx":
        return None
    is_unchanged = (checkpoint.folder / "config.json").exists() and checkpoint.config.get("model_type") in _UNCHANGED
    return None if is_unchanged else f"the header of {filename} says so"
