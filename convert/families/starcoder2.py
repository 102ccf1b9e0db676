"""StarCoder2: Llama's attention, with LayerNorm, biases and a plain MLP."""

from collections.abc import Iterator
from dataclasses import dataclass

from ..family import Family, classes
from ..mapping import classic, decoder
from ..mapping.rules import Rule


@dataclass(frozen=True, kw_only=True)
class Starcoder2Config(decoder.DecoderConfig):
    ALIASES = {"norm_epsilon": ("layer_norm_epsilon",)}
    FIXED = {"hidden_act": classic.GELU, "rotary_fraction": 1, "use_bias": True, "attention_bias": True}
    HARMLESS = ("(scale_)?attention_softmax_in_fp32",)
    ASSUMED = {
        "mlp_type": "default",
        "norm_type": "layer_norm",
        "activation_function": classic.GELU,
        "scale_attn_weights": True,
    }

    vocab_size: int = 49152
    hidden_size: int = 3072
    intermediate_size: int = 12288
    num_hidden_layers: int = 30
    num_attention_heads: int = 24
    num_key_value_heads: int | None = 2
    hidden_act: str = "gelu_pytorch_tanh"
    max_position_embeddings: int = 4096
    norm_epsilon: float = 1e-5
    tie_word_embeddings: bool = True
    sliding_window: int | None = None
    use_bias: bool = True
    attention_bias: bool = True


def rules(c: Starcoder2Config) -> Iterator[Rule]:
    c.require_heads_fill_width()
    hidden = c.hidden_size
    yield from decoder.embeddings_and_head(c, final_norm=decoder.layer_norm("model.norm", "output_norm", hidden))
    yield from decoder.layers(
        c,
        *classic.layer_norms(classic.PRE_NORMS, hidden),
        *decoder.attention(c),
        *classic.mlp("mlp.c_fc", "mlp.c_proj", hidden, c.intermediate_size, bias=True),
    )


FAMILIES = [
    Family(
        name="StarCoder2",
        architectures=classes("starcoder2", "Starcoder2"),
        target="starcoder2",
        config=Starcoder2Config,
        keys=classic.keys("norm_epsilon"),
        metadata=lambda c: decoder.without_window(c, c.sliding_window),
        rules=rules,
        restore=decoder.restore,
    )
]
