"""Tiny draft models. They run only beside the model that they draft for, and so have no row in `CASES`."""

from .families import GELU_TABLE, GEMMA4, Case

# The window covers the prompt: past it, llama.cpp lets a draft see slightly fewer tokens than transformers does.
_ATTENTION = GEMMA4 | {"sliding_window": 100, "hidden_size_per_layer_input": 0, "vocab_size_per_layer_input": 0}
_ATTENTION |= {"layer_types": ["sliding_attention", "full_attention"]}
_ATTENTION |= {"attention_k_eq_v": True, "num_global_key_value_heads": 1}
_DRAFT = {"backbone_hidden_size": 256, "text_config": _ATTENTION | {"hidden_size": 64}}

TARGET = Case("gemma4_text", _ATTENTION)
ASSISTANTS = {
    "gemma 4 assistant": Case("gemma4_assistant", _DRAFT, GELU_TABLE, exports=False),
    "gemma 4 unified assistant": Case("gemma4_unified_assistant", _DRAFT, GELU_TABLE, exports=False),
}
