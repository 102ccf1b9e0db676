"""MiniCPM3: latent attention, and scales on the embeddings, the residuals and the logits."""

from collections.abc import Iterator
from dataclasses import dataclass

from ...formats.metadata import Metadata
from ..family import Family, classes
from ..mapping import decoder, rope
from ..mapping.header import Header, Settings
from ..mapping.rules import Group, Rule
from .deepseek import warn_of_latent_norms


@dataclass(frozen=True, kw_only=True)
class MiniCpm3Config(decoder.DecoderConfig):
    FIXED = decoder.DecoderConfig.FIXED | {"attention_bias": False, "mlp_bias": False}
    FIXED |= {"scale_emb": 12, "scale_depth": 1.4, "dim_model_base": 256}
    STATED_AS = {"kv_heads": "num_key_value_heads", "value_size": "v_head_dim"}
    HARMLESS = ("qk_head_dim",)
    ROPE_TYPES = ("default", "linear", "longrope")

    vocab_size: int = 73448
    hidden_size: int = 2560
    intermediate_size: int = 6400
    num_hidden_layers: int = 62
    num_attention_heads: int = 40
    num_key_value_heads: int | None = 40
    max_position_embeddings: int = 32768
    rms_norm_eps: float = 1e-5
    tie_word_embeddings: bool = True
    mlp_bias: bool = False
    q_lora_rank: int = 768
    kv_lora_rank: int = 256
    qk_nope_head_dim: int = 64
    qk_rope_head_dim: int = 32
    v_head_dim: int | None = None
    scale_emb: float = 12
    scale_depth: float | None = 1.4
    dim_model_base: int | None = 256

    @property
    def head_size(self) -> int:
        """The part of a head that RoPE rotates."""
        return self.qk_rope_head_dim

    @property
    def key_size(self) -> int:
        return self.qk_nope_head_dim + self.qk_rope_head_dim

    @property
    def value_size(self) -> int:
        return self.v_head_dim or self.hidden_size // self.num_attention_heads


KEYS = decoder.KEYS | {
    "attention.key_length": "key_size",
    "attention.value_length": "value_size",
    "attention.q_lora_rank": "q_lora_rank",
    "attention.kv_lora_rank": "kv_lora_rank",
}


def metadata(c: MiniCpm3Config) -> Metadata:
    c.rope.require(mscale_all_dim=(None, 0))  # transformers would scale attention by it
    warn_of_latent_norms(c)
    return decoder.rope_metadata(c)


def attention(c: MiniCpm3Config) -> Iterator[Rule]:
    hidden, heads, rank = c.hidden_size, c.num_attention_heads, c.kv_lora_rank
    yield decoder.linear("q_a_proj", "attn_q_a", (c.q_lora_rank, hidden))
    yield decoder.norm("q_a_layernorm", "attn_q_a_norm", c.q_lora_rank)
    yield decoder.linear("q_b_proj", "attn_q_b", (heads * c.key_size, c.q_lora_rank))
    yield decoder.linear("kv_a_proj_with_mqa", "attn_kv_a_mqa", (rank + c.qk_rope_head_dim, hidden))
    yield decoder.norm("kv_a_layernorm", "attn_kv_a_norm", rank)
    yield decoder.linear("kv_b_proj", "attn_kv_b", (heads * (c.qk_nope_head_dim + c.value_size), rank))
    yield decoder.linear("o_proj", "attn_output", (hidden, heads * c.value_size))


def rules(c: MiniCpm3Config) -> Iterator[Rule]:
    c.require(kv_heads=c.num_attention_heads)
    c.require_positive("qk_nope_head_dim")
    mlp = decoder.mlp("mlp", c.hidden_size, c.intermediate_size)
    yield from decoder.embeddings_and_head(c)
    yield from decoder.layers(c, *decoder.pre_norms(c), Group("self_attn.", "", attention(c)), *mlp)


def restore(file: Header) -> Settings:
    rotated = file.count("rope.dimension_count")
    unrotated = file.count("attention.key_length") - rotated
    return {
        **rope.restore(file, rotated),
        "tie_word_embeddings": "output.weight" not in file.tensors,
        "qk_rope_head_dim": rotated,
        "qk_nope_head_dim": unrotated,
        # llama.cpp's converter states no size for the values.
        "v_head_dim": file.height("attn_kv_b.weight") // file.count("attention.head_count") - unrotated,
    }


FAMILIES = [
    Family(
        name="MiniCPM3",
        architectures=classes("minicpm3", "MiniCPM3"),
        target="minicpm3",
        config=MiniCpm3Config,
        keys=KEYS,
        metadata=metadata,
        rules=rules,
        restore=restore,
    )
]
