"""Falcon and Falcon 2: attention and the MLP side by side, behind one norm or two."""

from collections.abc import Iterator
from dataclasses import dataclass

from ..family import Family, classes
from ..mapping import classic, decoder
from ..mapping.header import Header, Settings
from ..mapping.rules import Rename, Rule
from ..mapping.steps import Deinterleave


@dataclass(frozen=True, kw_only=True)
class FalconConfig(decoder.DecoderConfig):
    ALIASES = {"hidden_size": ("n_embed",)}
    FIXED = {"activation": classic.GELU, "rotary_fraction": 1, "alibi": False, "parallel_attn": True, "bias": False}
    STATED_AS = {"kv_heads": "num_kv_heads", "width": "ffn_hidden_size"}
    HARMLESS = ("ff_factor",)  # shown by the weights
    ASSUMED = {"apply_residual_connection_post_layernorm": False}

    vocab_size: int = 65024
    hidden_size: int = 4544
    num_attention_heads: int = 71
    num_kv_heads: int | None = None
    ffn_hidden_size: int | None = None
    activation: str = "gelu"
    layer_norm_epsilon: float = 1e-5
    tie_word_embeddings: bool = True
    new_decoder_architecture: bool = False
    num_ln_in_parallel_attn: int | None = None
    multi_query: bool | None = True
    parallel_attn: bool | None = True
    alibi: bool = False
    bias: bool = False

    @property
    def kv_heads(self) -> int:
        if self.new_decoder_architecture:
            return self.num_kv_heads or self.num_attention_heads
        return 1 if self.multi_query else self.num_attention_heads

    @property
    def width(self) -> int:
        return self.ffn_hidden_size or 4 * self.hidden_size


ONE_NORM = {"input_layernorm": "attn_norm"}
TWO_NORMS = {"ln_mlp": "attn_norm", "ln_attn": "attn_norm_2"}


def rules(c: FalconConfig) -> Iterator[Rule]:
    c.require_heads_fill_width()
    c.require(num_ln_in_parallel_attn=(None, 1, 2))
    hidden, head = c.hidden_size, c.head_size
    has_two_norms = c.new_decoder_architecture and c.num_ln_in_parallel_attn != 1
    # Each head of keys and values follows the queries that share it.
    by_group = [Deinterleave((hidden // c.kv_heads, head, head))] if c.kv_heads > 1 else []
    fused = (hidden + 2 * c.kv_heads * head, hidden)
    yield Rename(r"^(?=(word_embeddings|h|ln_f)\.)", "transformer.")
    yield from classic.embeddings_and_head(
        "transformer.word_embeddings", (c.vocab_size, hidden), tied=not c.has_own_head
    )
    yield decoder.layer_norm("transformer.ln_f", "output_norm", hidden)
    yield from classic.layers(
        "transformer.h",
        c.num_hidden_layers,
        *classic.layer_norms(TWO_NORMS if has_two_norms else ONE_NORM, hidden),
        decoder.linear("self_attention.query_key_value", "attn_qkv", fused, steps=by_group),
        decoder.linear("self_attention.dense", "attn_output", (hidden, hidden)),
        *classic.mlp("mlp.dense_h_to_4h", "mlp.dense_4h_to_h", hidden, c.width, bias=False),
    )


def restore(file: Header) -> Settings:
    file.unread.discard("tensor_data_layout")
    norms = 1 + ("blk.0.attn_norm_2.weight" in file.tensors)
    is_newer = norms == 2 or file.count("attention.head_count_kv") > 1
    return decoder.restore(file) | {"new_decoder_architecture": is_newer, "num_ln_in_parallel_attn": norms}


FAMILIES = [
    Family(
        name="Falcon",
        architectures=classes("falcon", "Falcon"),
        target="falcon",
        config=FalconConfig,
        keys=classic.keys("layer_norm_epsilon") | {"feed_forward_length": "width"},
        metadata=decoder.rope_metadata,
        rules=rules,
        restore=restore,
    )
]
