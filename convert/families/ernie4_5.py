"""ERNIE 4.5: Llama whose RoPE already rotates neighbouring pairs."""

from collections.abc import Iterator
from dataclasses import dataclass

from ..family import Family, classes
from ..mapping import decoder
from ..mapping.rules import Rule


@dataclass(frozen=True, kw_only=True)
class ErnieConfig(decoder.DecoderConfig):
    FIXED = decoder.DecoderConfig.FIXED | {"attention_bias": False, "use_bias": False}
    ASSUMED = {"use_rmsnorm": True, "compression_ratio": 1}

    vocab_size: int = 103424
    hidden_size: int = 1024
    intermediate_size: int = 3072
    num_hidden_layers: int = 18
    num_attention_heads: int = 16
    num_key_value_heads: int | None = 2
    head_dim: int | None = 128
    max_position_embeddings: int = 131072
    rms_norm_eps: float = 1e-5
    tie_word_embeddings: bool = True
    rope_theta: float = 500000.0
    use_bias: bool = False


def rules(c: ErnieConfig) -> Iterator[Rule]:
    yield from decoder.embeddings_and_head(c)
    yield from decoder.layers(
        c, *decoder.pre_norms(c), *decoder.attention(c), *decoder.mlp("mlp", c.hidden_size, c.intermediate_size)
    )


FAMILIES = [
    Family(
        name="ERNIE 4.5",
        architectures=classes("ernie4_5", "Ernie4_5", "Ernie4_5_ForCausalLM"),
        target="ernie4_5",
        config=ErnieConfig,
        keys=decoder.KEYS,
        metadata=decoder.rope_metadata,
        rules=rules,
        restore=decoder.restore,
    )
]
