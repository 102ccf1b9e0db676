"""Image and video models, by the names that ComfyUI-GGUF gives them."""

from ..architecture import Architecture, Runtime

_NAMES = ("aura", "cosmos", "flux", "hidream", "hyvid", "ltxv", "lumina2", "qwen_image", "sd1", "sd3", "sdxl", "wan")

RECORDS = tuple(Architecture(name, runtime=Runtime.DIFFUSION) for name in _NAMES)
