"""The text models that have M-RoPE: Qwen-VL, Qwen4 and GLM-4V."""

from ..families import DELTA, EXPERTS, GROUPED, QWEN_VISION, SHARED, TIED, Case, multimodal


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
QWEN4 = DELTA | SHARED | {"num_hidden_layers": 2, "output_gate_type": "sigmoid", "hc_count": 2, "hc_lowrank": 32}
QWEN4 |= {"indexer_n_heads": 16, "indexer_kv_heads": 1, "indexer_head_dim": 32}
QWEN4 |= {"indexer_budget": 8, "indexer_compress_ratio": 2} | mrope(3, 3, 2, partial_rotary_factor=0.25)
QWEN4 |= {"ple_layer_ids": [1], "heads_per_ngram": 2, "ngram_vocab_size_base": 50, "split_ngram_parts": 4}
QWEN4 |= {"eos_token_id": [2, 1]}

CASES = {
    "glm 4v": row("glm4v", GLM4V),
    "glm 4v moe": row("glm4v_moe", GLM4V_MOE),
    "glm ocr": row("glm_ocr", GLM_OCR),
    "qwen2.5 vl": row("qwen2_5_vl", QWEN2 | TIED),
    "qwen3 vl": row("qwen3_vl", QWEN3, deepstack_visual_indexes=[0]),
    "qwen3 vl moe": row("qwen3_vl_moe", QWEN3_MOE, deepstack_visual_indexes=[0]),
    "qwen4 exp": Case("qwen4_exp_text", QWEN4, load_warning="special_eot_id", older=False, exports=False),
}
