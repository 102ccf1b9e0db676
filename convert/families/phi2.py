"""Phi-1, 1.5 and 2: attention and the MLP side by side behind one norm, and a bias on everything."""

from collections.abc import Iterator
from dataclasses import dataclass

from ..family import Family
from ..mapping import classic, decoder
from ..mapping.rules import Rule, Weight


@dataclass(frozen=True, kw_only=True)
class PhiConfig(decoder.DecoderConfig):
    FIXED = {"hidden_act": classic.GELU, "qk_layernorm": False}

    vocab_size: int = 51200
    hidden_size: int = 2048
    intermediate_size: int = 8192
    num_hidden_layers: int = 24
    hidden_act: str = "gelu_new"
    layer_norm_eps: float = 1e-5
    partial_rotary_factor: float = 0.5
    qk_layernorm: bool = False


def rules(c: PhiConfig) -> Iterator[Rule]:
    c.require_heads_fill_width()
    hidden, keys = c.hidden_size, c.kv_heads * c.head_size
    final_norm = decoder.layer_norm("model.final_layernorm", "output_norm", hidden)
    yield from decoder.embeddings_and_head(c, always_head=True, final_norm=final_norm)
    yield Weight("lm_head.bias", "output.bias", (c.vocab_size,))
    yield from decoder.layers(
        c,
        decoder.layer_norm("input_layernorm", "attn_norm", hidden),
        decoder.linear("self_attn.q_proj", "attn_q", (hidden, hidden), bias=True),
        decoder.linear("self_attn.k_proj", "attn_k", (keys, hidden), bias=True),
        decoder.linear("self_attn.v_proj", "attn_v", (keys, hidden), bias=True),
        decoder.linear("self_attn.dense", "attn_output", (hidden, hidden), bias=True),
        *classic.mlp("mlp.fc1", "mlp.fc2", hidden, c.intermediate_size, bias=True),
    )


FAMILIES = [
    Family(
        name="Phi-2",
        architectures=("phi", "PhiForCausalLM"),
        target="phi2",
        config=PhiConfig,
        keys=classic.keys("layer_norm_eps"),
        metadata=decoder.rope_metadata,
        rules=rules,
        restore=classic.restore_partial,
    )
]
