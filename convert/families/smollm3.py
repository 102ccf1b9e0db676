"""SmolLM3: Llama with no RoPE in every fourth layer."""

from dataclasses import dataclass

from ...formats.metadata import Metadata
from ..family import Family, classes
from ..mapping import decoder, patterns, rope
from ..mapping.config import unsupported
from . import llama


@dataclass(frozen=True, kw_only=True)
class SmolLM3Config(llama.LlamaConfig):
    FIXED = llama.LlamaConfig.FIXED | {"attention_bias": False, "mlp_bias": False}
    ROPE_TYPES = rope.BASIC_TYPES

    vocab_size: int = 128256
    hidden_size: int = 2048
    num_hidden_layers: int = 36
    num_attention_heads: int = 16
    num_key_value_heads: int | None = 4
    max_position_embeddings: int = 32768
    tie_word_embeddings: bool = True
    rope_theta: float = 2e6
    use_sliding_window: bool = False
    sliding_window: int | None = None
    layer_types: list[str] | None = None
    no_rope_layers: list[int] | None = None
    no_rope_layer_interval: int = 4


def metadata(c: SmolLM3Config) -> Metadata:
    if c.no_rope_layers is None:
        c.require(no_rope_layer_interval=4)
    elif c.no_rope_layers[: c.num_hidden_layers] != [number % 4 != 3 for number in range(c.num_hidden_layers)]:
        raise unsupported("no_rope_layers must mark every fourth layer with 0, as llama.cpp assumes")
    slides = patterns.SLIDING in c.layer_types if c.layer_types else c.use_sliding_window
    return decoder.without_window(c, c.sliding_window if slides else None)


FAMILIES = [
    Family(
        name="SmolLM3",
        architectures=classes("smollm3", "SmolLM3"),
        target="smollm3",
        config=SmolLM3Config,
        keys=decoder.KEYS,
        metadata=metadata,
        rules=llama.rules,
        restore=decoder.restore_with_built_in_nope,
    )
]
