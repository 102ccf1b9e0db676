"""Text models that transformers builds only with their towers. On text, M-RoPE is RoPE, so plain models stand in."""

from typing import Any

import transformers

# Each with the settings that its own code has built in.
_STAND_INS: dict[str, tuple[str, dict[str, Any]]] = {
    "glm4v_moe_text": ("glm4_moe", {"use_qk_norm": False}),
    "glm4v_text": ("glm4", {"attention_bias": True}),
    "glm_ocr_text": ("glm4", {"attention_bias": False}),
    "qwen2_5_omni_text": ("qwen2", {}),
    "qwen2_5_vl_text": ("qwen2", {}),
    "qwen2_vl_text": ("qwen2", {}),
    "qwen3_omni_moe_text": ("qwen3_moe", {"use_sliding_window": False}),
    "qwen3_vl_moe_text": ("qwen3_moe", {"norm_topk_prob": True, "use_sliding_window": False}),
    "qwen3_vl_text": ("qwen3", {"use_sliding_window": False}),
}


def auto_class(config: Any) -> Any:
    """transformers lists Mistral 4's causal class only among the multimodal ones."""
    is_unlisted = config.model_type == "mistral4"
    return transformers.AutoModelForImageTextToText if is_unlisted else transformers.AutoModelForCausalLM


def causal_config(config: Any) -> Any:
    """A config that `AutoModelForCausalLM` takes, for a model with the same weights and the same logits on text."""
    if config.model_type not in _STAND_INS:
        return config
    kind, built_in = _STAND_INS[config.model_type]
    settings = {name: value for name, value in config.to_dict().items() if name != "model_type"}
    rope = {name: value for name, value in config.rope_parameters.items() if not name.startswith(("mrope", "type"))}
    if kind == "glm4":  # whose defaults differ
        rope.setdefault("partial_rotary_factor", 1.0)
        settings["head_dim"] = settings.get("head_dim") or config.hidden_size // config.num_attention_heads
    return transformers.CONFIG_MAPPING[kind].from_dict(settings | built_in | {"rope_parameters": rope})
