"""The text models that have M-RoPE: Qwen-VL and GLM-4V."""

from ..families import EXPERTS, GROUPED, QWEN_VISION, TIED, multimodal


def mrope(*sections, **settings):
    return {"rope_parameters": {"rope_type": "default", "rope_theta": 100.0, "mrope_section": [*sections]} | settings}


def row(model_type, text, **vision):
    return multimodal(model_type, text, QWEN_VISION | vision)._replace(exports=False)


QWEN2 = mrope(8, 12, 12) | {"rms_norm_eps": 1e-12}  # llama.cpp takes any as zero
# As published, time has more pairs than it has turns.
QWEN3 = {"head_dim": 32} | mrope(8, 4, 4)
QWEN3_MOE = QWEN3 | EXPERTS
GLM4V = mrope(4, 6, 6, partial_rotary_factor=0.5)
GLM4V_MOE = GLM4V | GROUPED | {"num_hidden_layers": 2}
GLM_OCR = {"head_dim": 32} | mrope(4, 6, 6)

CASES = {
    "glm 4v": row("glm4v", GLM4V),
    "glm 4v moe": row("glm4v_moe", GLM4V_MOE),
    "glm ocr": row("glm_ocr", GLM_OCR),
    "qwen2.5 vl": row("qwen2_5_vl", QWEN2 | TIED),
    "qwen3 vl": row("qwen3_vl", QWEN3, deepstack_visual_indexes=[0]),
    "qwen3 vl moe": row("qwen3_vl_moe", QWEN3_MOE, deepstack_visual_indexes=[0]),
}
