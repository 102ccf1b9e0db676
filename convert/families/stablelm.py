"""StableLM and StableLM 2: Llama with LayerNorm and partial RoPE. The 12B model has a norm for each head."""

from collections.abc import Iterator
from dataclasses import dataclass

from ..family import Family, classes
from ..mapping import classic, decoder
from ..mapping.header import Header, Settings
from ..mapping.rules import Rule, Stack


@dataclass(frozen=True, kw_only=True)
class StableLmConfig(decoder.DecoderConfig):
    ALIASES = {"layer_norm_eps": ("norm_eps",), "partial_rotary_factor": ("rope_pct",)}
    FIXED = {"hidden_act": ("silu", "swish"), "attention_bias": False}
    ASSUMED = {"rotary_scaling_factor": 1, "use_norm_bias": True}

    vocab_size: int = 50304
    hidden_size: int = 2560
    intermediate_size: int = 6912
    num_key_value_heads: int | None = 32
    max_position_embeddings: int = 4096
    layer_norm_eps: float = 1e-5
    partial_rotary_factor: float = 0.25
    use_qkv_bias: bool = False
    qk_layernorm: bool = False
    use_parallel_residual: bool = False


def block(c: StableLmConfig) -> Iterator[Rule]:
    yield decoder.layer_norm("input_layernorm", "attn_norm", c.hidden_size)
    yield from decoder.attention(c, qkv_bias=c.use_qkv_bias)
    if c.qk_layernorm:
        for part, heads in (("q", c.num_attention_heads), ("k", c.kv_heads)):
            yield Stack(
                f"self_attn.{part}_layernorm.norms.{{}}.weight", f"attn_{part}_norm.weight", (heads, c.head_size)
            )
    if not c.use_parallel_residual:  # llama.cpp tells by this norm
        yield decoder.layer_norm("post_attention_layernorm", "ffn_norm", c.hidden_size)
    yield from decoder.mlp("mlp", c.hidden_size, c.intermediate_size)


def rules(c: StableLmConfig) -> Iterator[Rule]:
    c.require_heads_fill_width()
    final_norm = decoder.layer_norm("model.norm", "output_norm", c.hidden_size)
    yield from decoder.embeddings_and_head(c, always_head=True, final_norm=final_norm)
    yield from decoder.layers(c, *block(c))


def restore(file: Header) -> Settings:
    file.unread.discard("use_parallel_residual")
    return classic.restore_partial(file) | {
        "use_qkv_bias": "blk.0.attn_q.bias" in file.tensors,
        "qk_layernorm": "blk.0.attn_q_norm.weight" in file.tensors,
        "use_parallel_residual": "blk.0.ffn_norm.weight" not in file.tensors,
    }


FAMILIES = [
    Family(
        name="StableLM",
        architectures=classes("stablelm", "StableLm"),
        target="stablelm",
        config=StableLmConfig,
        keys=classic.keys("layer_norm_eps"),
        metadata=decoder.rope_metadata,
        rules=rules,
        restore=restore,
    )
]
