"""The projectors that take an image at its own size: Qwen's and GLM's."""

import numpy as np

from .. import needs
from ..cases import qwenvl as text
from ..families import DELTA
from ..projectors import PROCESSOR, Case, normalized

PATCH, ROWS, COLUMNS = 14, 6, 10
"""The image is not square, is wider than a window of Qwen2.5-VL, and fits no table of positions."""


def patches(image, processor):
    """As Qwen2-VL's processor orders them: by blocks of 2 by 2, each patch twice, as if in two frames."""
    pixels = normalized(image, processor)["pixel_values"].reshape(3, ROWS // 2, 2, PATCH, COLUMNS // 2, 2, PATCH)
    frames = pixels.permute(1, 4, 2, 5, 0, 3, 6).unsqueeze(5).repeat_interleave(2, 5)
    grid = needs.module("torch").tensor([[1, ROWS, COLUMNS]])
    return {"pixel_values": frames.reshape(ROWS * COLUMNS, -1), "image_grid_thw": grid}


class AnySize(Case):
    @property
    def image(self):
        return np.random.default_rng(0).integers(0, 256, (ROWS * PATCH, COLUMNS * PATCH, 3), np.uint8)

    def expected(self, model):
        """llama.cpp has DeepStack's features in the same row as the token."""
        with needs.module("torch").no_grad():
            output = model.get_image_features(**self.inputs(self.image, self.processor))
        return np.hstack([each.numpy() for (each,) in (output.pooler_output, *output.get("deepstack_features", ()))])


def qwen(model_type, text, **vision):
    settings = {"text_config": text, "vision_config": TOWER | vision}
    return AnySize(model_type, settings, PROCESSOR, patches, "1024|issues/16842")


def glm(model_type, text, **vision):
    settings = {"text_config": text, "vision_config": TOWER | WIDTHS | {"rms_norm_eps": 0.01} | vision}
    return AnySize(model_type, settings, PROCESSOR, patches, sensitivity=2, warning="pads an image")


TOWER = {"depth": 2, "hidden_size": 64, "num_heads": 2, "patch_size": PATCH}
WIDTHS = {"intermediate_size": 80, "out_hidden_size": 256}
QWEN3 = WIDTHS | {"num_position_embeddings": 16}
DEEPSTACK = {"depth": 3, "deepstack_visual_indexes": [0, 2]}
EXAONE = {"model_type": "exaone4", "sliding_window": None, "layer_types": ["full_attention"] * 2}
GROUPED_HEADS = {"num_heads": 4, "num_key_value_heads": 2, "fullatt_block_indexes": [1]}

CASES = {
    "exaone 4.5": qwen("exaone4_5", EXAONE, **WIDTHS | GROUPED_HEADS)._replace(older=False, sensitivity=1.5),
    "glm 4v": glm("glm4v", text.GLM4V, image_size=4 * PATCH),
    "qwen2 vl": qwen("qwen2_vl", text.QWEN2, embed_dim=64, hidden_size=256, mlp_ratio=2),
    "qwen2.5 vl": qwen("qwen2_5_vl", text.QWEN2, **WIDTHS, fullatt_block_indexes=[1]),
    # Build 9222 loads these, and computes something else.
    "glm ocr": glm("glm_ocr", text.GLM_OCR)._replace(older=False),
    "qwen3 vl": qwen("qwen3_vl", text.QWEN3 | {"num_hidden_layers": 3}, **QWEN3 | DEEPSTACK)._replace(older=False),
    "qwen3.5": qwen("qwen3_5", DELTA | text.mrope(3, 3, 2), **QWEN3)._replace(older=False),
}
