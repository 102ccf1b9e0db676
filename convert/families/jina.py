"""Jina Embeddings v3: XLM-RoBERTa with RoPE, in transformers' form, which keeps each task's adapter apart."""

from collections.abc import Iterator
from dataclasses import dataclass

from ..family import Family
from ..mapping import decoder, encoder
from ..mapping.rules import Rule
from . import bert


@dataclass(frozen=True, kw_only=True)
class JinaConfig(encoder.RotaryBertConfig):
    FIXED = encoder.RotaryBertConfig.FIXED | {"hidden_act": bert.GELUS}

    vocab_size: int = 250002
    hidden_size: int = 1024
    intermediate_size: int = 4096
    num_hidden_layers: int = 24
    num_attention_heads: int = 16
    hidden_act: str = "gelu"
    max_position_embeddings: int = 8194
    type_vocab_size: int = 1
    layer_norm_eps: float = 1e-5
    rope_theta: float = 20000.0


def rules(c: JinaConfig) -> Iterator[Rule]:
    up = decoder.linear("mlp.fc1", "ffn_up", (c.intermediate_size, c.hidden_size), bias=True)
    down = decoder.linear("mlp.fc2", "ffn_down", (c.hidden_size, c.intermediate_size), bias=True)
    return encoder.rotary_bert(c, "mixer", up, down, bias=True)


FAMILIES = [
    Family(
        name="Jina Embeddings v3",
        architectures=("jina_embeddings_v3", "JinaEmbeddingsV3Model", "JinaEmbeddingsV3ForMaskedLM"),
        target="jina-bert-v3",
        config=JinaConfig,
        keys=encoder.KEYS,
        metadata=encoder.metadata,
        rules=rules,
        restore=encoder.restore_rotary_bert,
    )
]
