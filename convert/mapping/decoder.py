"""The parts of a Llama-like decoder, from which most families are put together."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any, ClassVar

from ...formats.metadata import Metadata
from ...quant.errors import warn
from . import patterns, rope
from .config import TextConfig
from .header import Header, Settings
from .rope import Rope
from .rules import Alias, Drop, Group, Rename, Rule, Weight
from .steps import Interleave, Step

PROJECTIONS = ("gate_proj", "up_proj", "down_proj")
TEXT_ONLY = "only the text model is converted"
ROOT = r"^(thinker\.)?(model\.)?"
"""What may stand before the names of a multimodal model's parts."""
TEXT_WEIGHTS = rf"{ROOT}((language|text)_model|lm_head|embed_tokens|layers|(embedding_)?norm|per_layer_|mtp)"
"""The language model's tensors in a multimodal checkpoint, in each of the layouts that `text_model` reads."""
GENERATORS = rf"{ROOT}(talker|token2wav|code2wav|vqmodel|generation_(embeddings|aligner|head))\b"
"""The parts that make speech or images, for which llama.cpp has no graph."""
PROJECTOR_WEIGHTS = (
    rf"{ROOT}(vision_tower|vision_model|visual|audio_tower|embed_vision|embed_audio|multi_modal_projector"
    r"|connector|aligner|merger|vision_embedder|image_newline)\b"
)

_MAX_HEAD_SIZE = 1 << 16


@dataclass(frozen=True, kw_only=True)
class DecoderConfig(TextConfig):
    """The defaults are Llama's. A family restates those that differ."""

    FIXED = {"hidden_act": ("silu", "swish"), "rotary_fraction": 1}
    STATED_AS = {"kv_heads": "num_key_value_heads", "head_size": "head_dim"}
    # Models that were renamed or merged into another family keep Qwen's keys. `sliding_window` itself is judged.
    HARMLESS: ClassVar[tuple[str, ...]] = (
        "max_window_layers",
        "use_sliding_window",
        "use_mrope",
        "max_seq(uence)?_len(gth)?",
    )
    ASSUMED = {"rope_interleaved": False, "use_qk_norm": False, "position_embedding_type": "rope"}
    ROPE_TYPES: ClassVar[tuple[str, ...]] = rope.BASIC_TYPES
    DEFAULT_ROPE: ClassVar[Mapping[str, Any]] = {}
    """What transformers takes when a config has no RoPE settings."""
    SCALES_QUERIES: ClassVar[bool] = False
    """Whether the family obeys `llama_4_scaling_beta`."""
    CAUSAL: ClassVar[bool] = True

    architectures: list[str] | None = None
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
    is_causal: bool = True

    def __post_init__(self) -> None:
        self.require(is_causal=self.CAUSAL)
        self.require_positive(*KEYS.values())
        self.require_multiple("num_attention_heads", self.kv_heads)
        self.require_at_most("head_size", _MAX_HEAD_SIZE)

    @property
    def has_own_head(self) -> bool:
        """A base model, such as an embedding model, has none."""
        return not (self.tie_word_embeddings or any(name.endswith("Model") for name in self.architectures or ()))

    @property
    def lacks_head(self) -> bool:
        return not (self.has_own_head or self.tie_word_embeddings)

    @property
    def rotary_fraction(self) -> float:
        return self.rope.partial_rotary_factor

    @property
    def stated_rope(self) -> Mapping[str, Any]:
        newer = self.rope_parameters or {}
        if not self.rope_scaling:
            return newer or self.DEFAULT_ROPE
        # Guides to longer contexts still have people add `rope_scaling`, beside a base that is stated in the new way.
        return {name: newer.get(name) for name in ("rope_theta", "partial_rotary_factor")} | self.rope_scaling

    @property
    def kv_heads(self) -> int:
        return self.num_key_value_heads or self.num_attention_heads

    @property
    def head_size(self) -> int:
        return self.head_dim or self.hidden_size // self.num_attention_heads

    @cached_property
    def rope(self) -> Rope:
        defaults = {"rope_theta": self.rope_theta, "partial_rotary_factor": self.partial_rotary_factor}
        lengths = {
            "max_position_embeddings": self.max_position_embeddings,
            "original_max_position_embeddings": self.original_max_position_embeddings,
        }
        merged = Rope.merge(defaults, self.stated_rope, lengths)
        merged.require(rope_type=self.ROPE_TYPES)
        return merged

    @property
    def rope_sections(self) -> Mapping[str, Mapping[str, Any]]:
        """Every dictionary of RoPE settings, by where it stands in the config."""
        return {"rope_parameters": self.rope_parameters or {}, "rope_scaling": self.rope_scaling or {}}

    def unknown_keys(self, raw: Mapping[str, Any]) -> dict[str, Any]:
        unknown = super().unknown_keys(raw)
        if unknown.get("layer_types") == [patterns.FULL] * self.num_hidden_layers:
            del unknown["layer_types"]
        if isinstance(window := unknown.get("sliding_window"), int) and (
            raw.get("use_sliding_window") is False or not 0 < window < self.max_position_embeddings
        ):
            del unknown["sliding_window"]
        for place, section in self.rope_sections.items():
            nested = self.rope.unknown_keys(section)
            if not self.SCALES_QUERIES and (beta := section.get("llama_4_scaling_beta")):
                nested["llama_4_scaling_beta"] = beta
            unknown |= {f"{place}.{name}": value for name, value in nested.items()}
        return unknown

    def require_heads_fill_width(self) -> None:
        """For the architectures in which llama.cpp derives the shapes of attention from the width alone."""
        self.require_multiple("hidden_size", self.num_attention_heads)
        self.require(head_size=self.hidden_size // self.num_attention_heads)


# GGUF keys, less the architecture's prefix, and the attributes of the config that they hold.
KEYS = {
    "vocab_size": "vocab_size",
    "block_count": "num_hidden_layers",
    "context_length": "max_position_embeddings",
    "embedding_length": "hidden_size",
    "feed_forward_length": "intermediate_size",
    "attention.head_count": "num_attention_heads",
    "attention.head_count_kv": "kv_heads",
    "attention.key_length": "head_size",
    "attention.value_length": "head_size",
    "attention.layer_norm_rms_epsilon": "rms_norm_eps",
}
# In some architectures llama.cpp names the feed-forward norm for its place, as transformers does.
NORMS_BY_PLACE = {"input_layernorm": "attn_norm", "post_attention_layernorm": "post_attention_norm"}


def rope_metadata(c: DecoderConfig) -> Metadata:
    return c.rope.metadata(c.head_size)


def warn_of_window(c: DecoderConfig, window: int | None) -> None:
    if window and window < c.max_position_embeddings:
        cause = f"llama.cpp has no sliding window for this architecture: results differ past {window} tokens"
        warn("runtime-differs", "sliding_window", cause)


def without_window(c: DecoderConfig, window: int | None) -> Metadata:
    """`rope_metadata`, for the architectures in which llama.cpp attends to every earlier token."""
    warn_of_window(c, window)
    return rope_metadata(c)


def restore(file: Header) -> Settings:
    """What a file says of any decoder, beyond its table of keys."""
    tied = "output.weight" not in file.tensors
    return {"tie_word_embeddings": tied, **rope.restore(file, file.count("attention.key_length"))}


def restore_with_built_in_nope(file: Header) -> Settings:
    """For the architectures in which llama.cpp leaves every fourth layer without RoPE, whatever a file says."""
    file.unread.discard("attention.rope_pattern")
    return restore(file)


def restore_with_biases(file: Header) -> Settings:
    biases = {"attention_bias": "blk.0.attn_q.bias", "mlp_bias": "blk.0.ffn_up.bias"}
    return restore(file) | {setting: name in file.tensors for setting, name in biases.items()}


def linear(source: str, target: str, shape: tuple[int, int], *, bias: bool = False, steps: Sequence[Step] = ()) -> Rule:
    parts = {"weight": shape, "bias": shape[:1]} if bias else {"weight": shape}
    return Group(f"{source}.", f"{target}.", [Weight(part, part, size, steps) for part, size in parts.items()])


def norm(source: str, target: str, size: int, steps: Sequence[Step] = ()) -> Rule:
    return Weight(f"{source}.weight", f"{target}.weight", (size,), steps)


def norms(names: Mapping[str, str], size: int, steps: Sequence[Step] = ()) -> Iterator[Rule]:
    return (norm(source, target, size, steps) for source, target in names.items())


def layer_norm(source: str, target: str, size: int) -> Rule:
    return Group(f"{source}.", f"{target}.", [Weight(part, part, (size,)) for part in ("weight", "bias")])


def text_model() -> Iterator[Rule]:
    """Finds the language model in a multimodal checkpoint, or in one that was saved without its prefix."""
    yield Drop(PROJECTOR_WEIGHTS, TEXT_ONLY, warns=True)
    yield Drop(GENERATORS, "llama.cpp gives only text with this model", warns=True)
    yield Rename(r"^thinker\.", "")
    yield Rename(r"^(model\.)?language_model\.(?=(model|lm_head)\.)", "")
    yield Rename(r"^(model\.)?(language|text)_model\.", "model.")
    yield Rename(r"^(?=embed_tokens|layers\.|(embedding_)?norm\.|per_layer_)", "model.")
    yield Drop(r"\.rotary_emb\.(\w*inv_freq|cos_cached|sin_cached)$", "follows from the config")


def embeddings_and_head(
    c: DecoderConfig, *, always_head: bool = False, final_norm: Rule | None = None
) -> Iterator[Rule]:
    """What stands outside the layers. A tied head that is stored all the same is kept, since it may have diverged.

    `always_head` is for the architectures in which llama.cpp cannot tie the head to the embeddings.
    """
    shape = (c.vocab_size, c.hidden_size)
    yield from text_model()
    if c.tie_word_embeddings:
        # Of two tied tensors, a checkpoint may keep either.
        yield Rename(r"^lm_head\.weight$", "model.embed_tokens.weight")
    if always_head and not c.has_own_head:
        yield Alias("model.embed_tokens.weight", "lm_head.weight")
    yield Weight("model.embed_tokens.weight", "token_embd.weight", shape)
    yield final_norm or norm("model.norm", "output_norm", c.hidden_size)
    yield Weight("lm_head.weight", "output.weight", shape, optional=not c.has_own_head)
    yield from c.rope.rules(c.head_size)


def layer(number: int, *rules: Rule) -> Rule:
    return Group(f"model.layers.{number}.", f"blk.{number}.", rules)


def layers(c: DecoderConfig, *rules: Rule) -> Iterator[Rule]:
    """The same rules for every layer."""
    return (layer(number, *rules) for number in range(c.num_hidden_layers))


def pre_norms(c: DecoderConfig, steps: Sequence[Step] = ()) -> Iterator[Rule]:
    return norms({"input_layernorm": "attn_norm", "post_attention_layernorm": "ffn_norm"}, c.hidden_size, steps)


def head_norms(c: DecoderConfig, steps: Sequence[Step] = ()) -> Iterator[Rule]:
    return norms({"self_attn.q_norm": "attn_q_norm", "self_attn.k_norm": "attn_k_norm"}, c.head_size, steps)


def attention(
    c: DecoderConfig,
    *,
    interleave: bool = False,
    qkv_bias: bool = False,
    output_bias: bool = True,
    gated: bool = False,
    query_steps: Sequence[Step] = (),
    rope_steps: Sequence[Step] = (),
) -> Iterator[Rule]:
    """`interleave` is for the architectures whose RoPE llama.cpp applies to neighbouring pairs. Any other
    reordering of queries and keys is given as `rope_steps`.

    `attention_bias` in the config gives all four projections a bias, or all but the last without `output_bias`.
    With `gated`, the query projection also makes a gate for each head.
    """
    hidden, queries, keys = c.hidden_size, c.num_attention_heads * c.head_size, c.kv_heads * c.head_size
    steps = [Interleave(c.head_size)] if interleave else rope_steps
    bias = qkv_bias or c.attention_bias
    yield linear("self_attn.q_proj", "attn_q", (queries * (1 + gated), hidden), bias=bias, steps=[*steps, *query_steps])
    yield linear("self_attn.k_proj", "attn_k", (keys, hidden), bias=bias, steps=steps)
    yield linear("self_attn.v_proj", "attn_v", (keys, hidden), bias=bias)
    yield linear("self_attn.o_proj", "attn_output", (hidden, queries), bias=output_bias and c.attention_bias)


def mlp(
    source: str, hidden: int, width: int, *, suffix: str = "", bias: bool = False, names: Sequence[str] = PROJECTIONS
) -> Iterator[Rule]:
    gate, up, down = names
    yield linear(f"{source}.{gate}", f"ffn_gate{suffix}", (width, hidden), bias=bias)
    yield linear(f"{source}.{up}", f"ffn_up{suffix}", (width, hidden), bias=bias)
    yield linear(f"{source}.{down}", f"ffn_down{suffix}", (hidden, width), bias=bias)


def fused_gate_up(c: DecoderConfig) -> Iterator[Rule]:
    """For the architectures in which llama.cpp, too, keeps them in one tensor."""
    yield linear("mlp.gate_up_proj", "ffn_up", (2 * c.intermediate_size, c.hidden_size))
    yield linear("mlp.down_proj", "ffn_down", (c.hidden_size, c.intermediate_size))
