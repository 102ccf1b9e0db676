"""The parts of a Llama-like decoder, from which most families are put together."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

from ...formats.metadata import Metadata
from .config import Config
from .rope import Rope
from .rules import Alias, Drop, Either, Group, Rule, Split, Stack, Weight
from .steps import Interleave, Step


@dataclass(frozen=True, kw_only=True)
class DecoderConfig(Config):
    """The defaults are Llama's. A family restates those that differ."""

    vocab_size: int = 32000
    hidden_size: int = 4096
    intermediate_size: int = 11008
    num_hidden_layers: int = 32
    num_attention_heads: int = 32
    num_key_value_heads: int | None = None
    head_dim: int | None = None
    hidden_act: str = "silu"
    max_position_embeddings: int = 2048
    rms_norm_eps: float = 1e-6
    tie_word_embeddings: bool = False
    attention_bias: bool = False
    rope_theta: float = 10000.0
    rope_parameters: dict[str, Any] | None = None
    rope_scaling: dict[str, Any] | None = None
    partial_rotary_factor: float = 1.0
    original_max_position_embeddings: int | None = None

    def __post_init__(self) -> None:
        self.require_positive(*KEYS.values())

    @property
    def key_heads(self) -> int:
        return self.num_key_value_heads or self.num_attention_heads

    @property
    def head_size(self) -> int:
        return self.head_dim or self.hidden_size // self.num_attention_heads

    @cached_property
    def rope(self) -> Rope:
        outside = {
            name: getattr(self, name) for name in ("rope_theta", "partial_rotary_factor", "max_position_embeddings")
        }
        original = {"original_max_position_embeddings": self.original_max_position_embeddings}
        return Rope.merge(outside, self.rope_scaling or self.rope_parameters, original)


# GGUF keys, less the architecture's prefix, and the attributes of the config that they hold.
KEYS = {
    "vocab_size": "vocab_size",
    "block_count": "num_hidden_layers",
    "context_length": "max_position_embeddings",
    "embedding_length": "hidden_size",
    "feed_forward_length": "intermediate_size",
    "attention.head_count": "num_attention_heads",
    "attention.head_count_kv": "key_heads",
    "attention.key_length": "head_size",
    "attention.value_length": "head_size",
    "attention.layer_norm_rms_epsilon": "rms_norm_eps",
}


def rope_metadata(c: DecoderConfig) -> Metadata:
    return c.rope.metadata(c.head_size)


def linear(source: str, target: str, shape: tuple[int, int], *, bias: bool = False, steps: Sequence[Step] = ()) -> Rule:
    parts = {"weight": shape, "bias": shape[:1]} if bias else {"weight": shape}
    return Group(f"{source}.", f"{target}.", [Weight(part, part, size, steps) for part, size in parts.items()])


def norm(source: str, target: str, size: int) -> Rule:
    return Weight(f"{source}.weight", f"{target}.weight", (size,))


def ends(c: DecoderConfig, *, always_head: bool = False) -> Iterator[Rule]:
    """What stands outside the layers. A tied head that is stored all the same is kept, since it may have diverged.

    `always_head` is for the architectures in which llama.cpp cannot tie the head to the embeddings.
    """
    shape = (c.vocab_size, c.hidden_size)
    if always_head and c.tie_word_embeddings:
        yield Alias("model.embed_tokens.weight", "lm_head.weight")
    yield Weight("model.embed_tokens.weight", "token_embd.weight", shape)
    yield norm("model.norm", "output_norm", c.hidden_size)
    yield Weight("lm_head.weight", "output.weight", shape, optional=c.tie_word_embeddings)
    yield Drop(r"\.rotary_emb\.(inv_freq|cos_cached|sin_cached)$", "follows from the config")


def layers(c: DecoderConfig, *rules: Rule) -> Iterator[Rule]:
    """The same rules for every layer."""
    for number in range(c.num_hidden_layers):
        yield Group(f"model.layers.{number}.", f"blk.{number}.", rules)


def pre_norms(c: DecoderConfig) -> Iterator[Rule]:
    yield norm("input_layernorm", "attn_norm", c.hidden_size)
    yield norm("post_attention_layernorm", "ffn_norm", c.hidden_size)


def attention(c: DecoderConfig, *, interleave: bool = False, qkv_bias: bool = False) -> Iterator[Rule]:
    """`interleave` is for the architectures whose RoPE llama.cpp applies to neighbouring pairs."""
    queries, keys = c.num_attention_heads * c.head_size, c.key_heads * c.head_size
    steps = [Interleave(c.head_size)] if interleave else []
    bias = qkv_bias or c.attention_bias
    yield linear("self_attn.q_proj", "attn_q", (queries, c.hidden_size), bias=bias, steps=steps)
    yield linear("self_attn.k_proj", "attn_k", (keys, c.hidden_size), bias=bias, steps=steps)
    yield linear("self_attn.v_proj", "attn_v", (keys, c.hidden_size), bias=bias)
    yield linear("self_attn.o_proj", "attn_output", (c.hidden_size, queries), bias=c.attention_bias)


def mlp(source: str, hidden: int, width: int, *, suffix: str = "", bias: bool = False) -> Iterator[Rule]:
    yield linear(f"{source}.gate_proj", f"ffn_gate{suffix}", (width, hidden), bias=bias)
    yield linear(f"{source}.up_proj", f"ffn_up{suffix}", (width, hidden), bias=bias)
    yield linear(f"{source}.down_proj", f"ffn_down{suffix}", (hidden, width), bias=bias)


def fused_mlp(gate_up: str, down: str, hidden: int, width: int, *, suffix: str = "", stack: int = 0) -> Rule:
    """Gate and up in one tensor; with `stack`, that many experts in each tensor."""
    lead = (stack,) if stack else ()
    halves = {f"ffn_gate{suffix}.weight": width, f"ffn_up{suffix}.weight": width}
    rules = (
        Split(gate_up, halves, (*lead, 2 * width, hidden)),
        Weight(down, f"ffn_down{suffix}.weight", (*lead, hidden, width)),
    )
    return Group("", "", rules)


def experts(
    source: str, count: int, hidden: int, width: int, names: Sequence[str] = ("gate_proj", "up_proj", "down_proj")
) -> Rule:
    """Routed experts, stored one by one under `names`, or stacked with gate and up fused."""
    shapes = {"gate": (count, width, hidden), "up": (count, width, hidden), "down": (count, hidden, width)}
    separate = [
        Stack(f"{{}}.{name}.weight", f"ffn_{part}_exps.weight", shape)
        for name, (part, shape) in zip(names, shapes.items(), strict=True)
    ]
    fused = fused_mlp(f"{source}.gate_up_proj", f"{source}.down_proj", hidden, width, suffix="_exps", stack=count)
    return Either(Group(f"{source}.", "", separate), fused)
