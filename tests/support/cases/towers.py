"""Language models that are published only with a projector."""

from ..families import GELU_TABLE, THIRDS, WINDOWS, Case

UNIFIED = WINDOWS | THIRDS | {"global_head_dim": 64, "attention_k_eq_v": True, "num_global_key_value_heads": 1}

CASES = {"gemma 4 unified": Case("gemma4_unified_text", UNIFIED, GELU_TABLE)}
