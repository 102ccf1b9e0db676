"""LFM2, dense or with experts: most layers are short gated convolutions, and the others have attention."""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from ...formats.metadata import Metadata
from ..family import Family, classes
from ..mapping import decoder, experts, patterns
from ..mapping.config import unsupported
from ..mapping.header import Header, Settings
from ..mapping.rules import Computed, Rule, Weight
from ..mapping.steps import Reshape

CONV = "conv"


@dataclass(frozen=True, kw_only=True)
class HybridConfig(decoder.DecoderConfig):
    ALIASES = {"tie_word_embeddings": ("tie_embedding",)}
    FIXED = decoder.DecoderConfig.FIXED | {"conv_bias": False}
    HARMLESS = (
        # Liquid's trainer states the sizes again under its own names.
        "block_(dim|norm_eps)|conv_dim(_out)?|num_heads|theta",
        ".*_init(_scale)?",
        # LFM2-VL's images.
        "downsample_factor|encoder_patch_size|max_num_patches|max_pixels_tolerance|(min|max)_tiles|tile_size",
        "use_thumbnail",
    )
    ASSUMED = {"block_use_swiglu": True, "use_pos_enc": True}

    vocab_size: int = 65536
    num_key_value_heads: int | None = 8
    max_position_embeddings: int = 128000
    tie_word_embeddings: bool = True
    rope_theta: float = 1e6
    norm_eps: float = 1e-5
    conv_bias: bool = False
    conv_L_cache: int = 3
    layer_types: list[str] | None = None
    full_attn_idxs: list[int] | None = None

    @cached_property
    def kinds(self) -> list[str]:
        numbers = range(self.num_hidden_layers)
        full = set(numbers if self.full_attn_idxs is None else self.full_attn_idxs)
        stated = self.layer_types or [patterns.FULL if number in full else CONV for number in numbers]
        return patterns.checked_types(stated, len(numbers), CONV)

    @property
    def width(self) -> int:
        return self.intermediate_size


@dataclass(frozen=True, kw_only=True)
class Lfm2Config(HybridConfig):
    hidden_size: int = 2560
    intermediate_size: int = 12288
    block_ff_dim: int | None = None
    block_auto_adjust_ff_dim: bool = True
    block_ffn_dim_multiplier: float | None = 1.0
    block_multiple_of: int = 256

    @property
    def width(self) -> int:
        stated = self.block_ff_dim or self.intermediate_size
        if not self.block_auto_adjust_ff_dim:
            return stated
        if self.block_ffn_dim_multiplier is None:
            return 2 * stated // 3
        self.require_positive("block_multiple_of")
        wanted = int(self.block_ffn_dim_multiplier * (2 * stated // 3))
        return wanted + -wanted % self.block_multiple_of


@dataclass(frozen=True, kw_only=True)
class Lfm2MoeConfig(HybridConfig):
    FIXED = HybridConfig.FIXED | {"norm_topk_prob": True, "routed_scaling_factor": 1}
    ASSUMED = {"block_auto_adjust_ff_dim": False}

    hidden_size: int = 2048
    intermediate_size: int = 7168
    num_dense_layers: int = 2
    num_experts: int = 32
    num_experts_per_tok: int = 4
    moe_intermediate_size: int = 1792
    use_expert_bias: bool = True
    norm_topk_prob: bool = True
    routed_scaling_factor: float = 1.0


KEYS = decoder.KEYS | {
    "feed_forward_length": "width",
    "attention.layer_norm_rms_epsilon": "norm_eps",
    "shortconv.l_cache": "conv_L_cache",
}


def metadata(c: HybridConfig) -> Metadata:
    """llama.cpp knows a convolution by its having no key heads."""
    heads = [0 if kind == CONV else c.kv_heads for kind in c.kinds]
    return decoder.rope_metadata(c) | {"attention.head_count_kv": patterns.by_layer(heads)}


def convolution(c: HybridConfig) -> Iterator[Rule]:
    hidden, kernel = c.hidden_size, c.conv_L_cache
    yield Weight("conv.conv.weight", "shortconv.conv.weight", (hidden, 1, kernel), [Reshape((hidden, kernel))])
    yield decoder.linear("conv.in_proj", "shortconv.in_proj", (3 * hidden, hidden))
    yield decoder.linear("conv.out_proj", "shortconv.out_proj", (hidden, hidden))


def attention(c: HybridConfig) -> Iterator[Rule]:
    *inputs, _ = decoder.attention(c)
    yield from inputs
    yield decoder.linear("self_attn.out_proj", "attn_output", (c.hidden_size, c.hidden_size))
    yield from decoder.norms(
        {"self_attn.q_layernorm": "attn_q_norm", "self_attn.k_layernorm": "attn_k_norm"}, c.head_size
    )


def feed_forward(c: HybridConfig, number: int) -> Iterator[Rule]:
    if not isinstance(c, Lfm2MoeConfig) or number < c.num_dense_layers:
        yield from decoder.mlp("feed_forward", c.hidden_size, c.width, names=experts.W1_W3_W2)
        return
    count = c.num_experts
    yield experts.router("feed_forward.gate", count, c.hidden_size)
    yield experts.weights("feed_forward.experts", count, c.hidden_size, c.moe_intermediate_size, experts.W1_W3_W2)
    bias = "exp_probs_b.bias"
    yield Weight("feed_forward.expert_bias", bias, (count,)) if c.use_expert_bias else Computed(bias, np.zeros(count))


def rules(c: HybridConfig) -> Iterator[Rule]:
    c.require_heads_fill_width()
    if c.conv_L_cache < 2:
        raise unsupported("conv_L_cache is 1", "llama.cpp needs at least 2")
    yield from decoder.embeddings_and_head(
        c, final_norm=decoder.norm("model.embedding_norm", "token_embd_norm", c.hidden_size)
    )
    for number, kind in enumerate(c.kinds):
        yield decoder.layer(
            number,
            *decoder.norms({"operator_norm": "attn_norm", "ffn_norm": "ffn_norm"}, c.hidden_size),
            *(convolution(c) if kind == CONV else attention(c)),
            *feed_forward(c, number),
        )


def restore(file: Header) -> Settings:
    experts.require_gating(file, experts.SIGMOID)
    heads = file.by_layer("attention.head_count_kv")
    return decoder.restore(file) | {
        "layer_types": [patterns.FULL if count else CONV for count in heads],
        "num_key_value_heads": max(heads) or 1,
        "intermediate_size": file.count("feed_forward_length"),
        "block_auto_adjust_ff_dim": False,
    }


FAMILIES = [
    Family(
        name="LFM2",
        architectures=classes("lfm2", "Lfm2", "LFM2ForCausalLM", "Lfm2VlForConditionalGeneration"),
        target="lfm2",
        config=Lfm2Config,
        keys=KEYS,
        metadata=metadata,
        rules=rules,
        restore=restore,
    ),
    Family(
        name="LFM2-MoE",
        architectures=classes("lfm2_moe", "Lfm2Moe"),
        target="lfm2moe",
        config=Lfm2MoeConfig,
        keys=KEYS | experts.KEYS | experts.WIDTH | {"leading_dense_block_count": "num_dense_layers"},
        metadata=lambda c: metadata(c) | {"expert_gating_func": experts.SIGMOID},
        rules=rules,
        restore=restore,
    ),
]
