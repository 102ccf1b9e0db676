"""Gemma's projectors."""

from ..families import GEMMA3
from ..projectors import PROCESSOR, Case


def gemma3(tokens, processor=PROCESSOR, load_warning=None, **vision):
    settings = {"text_config": GEMMA3, "vision_config": SIGLIP | vision, "mm_tokens_per_image": tokens}
    return Case("gemma3", settings, processor, load_warning=load_warning)


SIGLIP = {"hidden_size": 64, "intermediate_size": 96, "num_hidden_layers": 2, "num_attention_heads": 2}
SIGLIP |= {"image_size": 48, "patch_size": 4, "layer_norm_eps": 0.01}

CASES = {
    # As published: pooling by 4, no head, and an MLP whose width is no multiple of a block.
    "gemma 3": gemma3(9, vision_use_head=False, intermediate_size=80),
    "gemma 3, square MLP": gemma3(36, load_warning="up/down are swapped", intermediate_size=64, hidden_act="silu"),
    "gemma 3, own rescaling": gemma3(16, {"do_normalize": False, "rescale_factor": 0.01}, hidden_act="quick_gelu"),
}
