"""Gemma 4: wider heads in its full layers, and optionally shared KV layers, per-layer embeddings and experts."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, ClassVar

import numpy as np

from ...formats.metadata import Metadata
from ..family import Family, classes
from ..mapping import decoder, experts, patterns
from ..mapping.config import MAX_EXPERTS, checked, unsupported
from ..mapping.header import Header, Settings
from ..mapping.patterns import FULL, SLIDING
from ..mapping.rules import Computed, Either, Maybe, Rule, Weight
from . import gemma2

# A RoPE frequency factor so large that its pair of values is not rotated at all.
NOT_ROTATED = 1e30
EXPERT_NORMS = {
    "pre_feedforward_layernorm_2": "pre_ffw_norm_2",
    "post_feedforward_layernorm_1": "post_ffw_norm_1",
    "post_feedforward_layernorm_2": "post_ffw_norm_2",
}


@dataclass(frozen=True, kw_only=True)
class Gemma4Config(gemma2.GemmaConfig):
    ALIASES = {"moe_intermediate_size": ("expert_intermediate_size",)}
    HARMLESS = ("vocab_size_per_layer_input",)  # shown by the weights
    ROPE_TYPES: ClassVar[tuple[str, ...]] = ("default", "proportional")
    ROPE_BY_KIND = True
    DEFAULT_ROPE = {FULL: {"rope_type": "proportional", "partial_rotary_factor": 0.25, "rope_theta": 1e6}}

    vocab_size: int = 262144
    num_hidden_layers: int = 30
    max_position_embeddings: int = 131072
    sliding_window: int = 512
    global_head_dim: int = 512
    num_global_key_value_heads: int | None = None
    per_layer_config: dict[str, Any] | None = None
    attention_k_eq_v: bool = False
    num_kv_shared_layers: int = 0
    use_double_wide_mlp: bool = False
    hidden_size_per_layer_input: int = 256
    enable_moe_block: bool = False
    num_experts: int = 0
    top_k_experts: int = 0
    moe_intermediate_size: int = 0

    @property
    def stated_rope(self) -> Mapping[str, Any]:
        return self.rope_of(FULL)

    @cached_property
    def kinds(self) -> list[str]:
        """transformers makes the last layer full, whatever the config says."""
        stated = self.layer_types or patterns.every(6, self.num_hidden_layers, SLIDING)
        return [*patterns.checked_types(stated, self.num_hidden_layers, SLIDING)[:-1], FULL]

    @cached_property
    def full(self) -> "Gemma4Config":
        """The config as the full layers see it."""
        if self.per_layer_config is None:
            heads = self.num_global_key_value_heads if self.attention_k_eq_v else None
            return replace(self, head_dim=self.global_head_dim, num_key_value_heads=heads or self.kv_heads)
        stated = {name.lstrip("0"): changes for name, changes in self.per_layer_config.items()}
        changes = stated.get(str(self.num_hidden_layers - 1), {})
        regular = {str(number).lstrip("0"): changes for number, kind in enumerate(self.kinds) if kind == FULL}
        if stated not in ({}, regular) or not checked("per_layer_config", changes, dict).keys() <= {
            "head_dim",
            "num_key_value_heads",
        }:
            raise unsupported("per_layer_config may only give all full layers the same heads")
        return replace(self, **{name: checked(name, value, int) for name, value in changes.items()})

    def shares_kv(self, number: int) -> bool:
        return number >= self.num_hidden_layers - self.num_kv_shared_layers

    def width_of(self, number: int) -> int:
        return self.intermediate_size * (2 if self.use_double_wide_mlp and self.shares_kv(number) else 1)


KEYS = {key: attribute for key, attribute in decoder.KEYS.items() if attribute != "head_size"} | {
    "attention.key_length_swa": "head_size",
    "attention.value_length_swa": "head_size",
    "rope.dimension_count_swa": "head_size",
    "attention.sliding_window": "sliding_window",
    "attention.shared_kv_layers": "num_kv_shared_layers",
    "embedding_length_per_layer_input": "hidden_size_per_layer_input",
}
EXPERT_KEYS = experts.KEYS | experts.WIDTH | {"expert_used_count": "top_k_experts"}
FULL_HEAD_KEYS = "attention.key_length", "attention.value_length", "rope.dimension_count"


def metadata(c: Gemma4Config) -> Metadata:
    return {
        **dict.fromkeys(FULL_HEAD_KEYS, c.full.head_size),
        **{key: getattr(c, attribute) for key, attribute in EXPERT_KEYS.items() if c.enable_moe_block},
        **gemma2.final_cap(c),
        "attention.sliding_window_pattern": np.array([kind == SLIDING for kind in c.kinds]),
        "attention.head_count_kv": patterns.by_layer([(c.full if kind == FULL else c).kv_heads for kind in c.kinds]),
        "feed_forward_length": patterns.by_layer([c.width_of(number) for number in range(c.num_hidden_layers)]),
        "rope.freq_base": c.rope.rope_theta,
        "rope.freq_base_swa": c.sliding_base(10000.0),
    }


def check(c: Gemma4Config) -> None:
    c.require(rope_scaling=(None, {}))
    c.rope.require(factor=(None, 1))
    if c.rope.rope_type == "default":
        c.require(rotary_fraction=1)
    if SLIDING not in c.kinds:
        raise unsupported("layer_types has no sliding layer", "llama.cpp needs one in Gemma 4")
    if c.num_kv_shared_layers and c.kinds[: -c.num_kv_shared_layers][-2:] != [SLIDING, FULL]:
        raise unsupported("llama.cpp needs a sliding and then a full layer just before the num_kv_shared_layers")
    if c.enable_moe_block:
        c.require_positive(*EXPERT_KEYS.values())
        c.require_at_most("num_experts", MAX_EXPERTS)
        c.require_at_most("top_k_experts", c.num_experts)


def attention(c: Gemma4Config, number: int) -> Iterator[Rule]:
    full = c.kinds[number] == FULL
    own = c.full if full else c
    query, key, value, output = decoder.attention(own)
    query_norm, key_norm = decoder.head_norms(own)
    yield from (query, query_norm, output)
    for rule in (key, key_norm) if full and c.attention_k_eq_v else (key, key_norm, value):
        # The first checkpoints have these weights even where they go unused.
        yield Maybe(rule) if c.shares_kv(number) else rule


def routed(c: Gemma4Config) -> Iterator[Rule]:
    sizes = c.num_experts, c.hidden_size, c.moe_intermediate_size
    yield experts.router("router.proj", c.num_experts, c.hidden_size)
    yield Weight("router.scale", "ffn_gate_inp.scale", (c.hidden_size,))
    yield Weight("router.per_expert_scale", "ffn_down_exps.scale", (c.num_experts,))
    yield Either(
        experts.kept_fused("experts", *sizes), experts.stacked("experts", *sizes), experts.weights("experts", *sizes)
    )
    yield from decoder.norms(EXPERT_NORMS, c.hidden_size)


def rules(c: Gemma4Config) -> Iterator[Rule]:
    check(c)
    hidden, extra = c.hidden_size, c.hidden_size_per_layer_input
    yield from decoder.embeddings_and_head(c)
    pairs = np.arange(c.full.head_size // 2)
    yield Computed("rope_freqs.weight", np.where(pairs < c.rope.dimensions(c.full.head_size) // 2, 1, NOT_ROTATED))
    common = [*decoder.norms(gemma2.NORMS, hidden), Weight("layer_scalar", "layer_output_scale.weight", (1,))]
    if extra:
        total = extra * c.num_hidden_layers
        yield decoder.linear("model.embed_tokens_per_layer", "per_layer_token_embd", (c.vocab_size, total))
        yield decoder.linear("model.per_layer_model_projection", "per_layer_model_proj", (total, hidden))
        yield decoder.norm("model.per_layer_projection_norm", "per_layer_proj_norm", extra)
        common += (
            decoder.linear("per_layer_input_gate", "inp_gate", (extra, hidden)),
            decoder.linear("per_layer_projection", "proj", (hidden, extra)),
            decoder.norm("post_per_layer_input_norm", "post_norm", hidden),
        )
    if c.enable_moe_block:
        common += routed(c)
    for number in range(c.num_hidden_layers):
        yield decoder.layer(number, *common, *attention(c, number), *decoder.mlp("mlp", hidden, c.width_of(number)))


def restore_layers(file: Header) -> tuple[list[str], dict[str, int]]:
    """The kind of each layer, and the KV heads of each kind."""
    kinds = [SLIDING if sliding else FULL for sliding in file.by_layer("attention.sliding_window_pattern")]
    return kinds, dict(zip(kinds, file.by_layer("attention.head_count_kv"), strict=True))


def restore(file: Header) -> Settings:
    kinds, heads = restore_layers(file)
    widths = file.by_layer("feed_forward_length")
    size, *_ = (file.count(key, file.count(FULL_HEAD_KEYS[0])) for key in FULL_HEAD_KEYS)
    rotated = file.table("rope_freqs.weight", size // 2).count(1)
    routes = file.count("expert_count", 0) > 0
    return {
        "tie_word_embeddings": "output.weight" not in file.tensors,
        "layer_types": kinds,
        "intermediate_size": widths[0],
        "use_double_wide_mlp": widths[-1] != widths[0],
        "num_key_value_heads": heads.get(SLIDING),
        "num_global_key_value_heads": heads.get(FULL),
        "global_head_dim": size,
        "attention_k_eq_v": f"blk.{[*kinds, FULL].index(FULL)}.attn_v.weight" not in file.tensors,
        "vocab_size_per_layer_input": file.count("vocab_size"),
        "final_logit_softcapping": file.real("final_logit_softcapping", 30.0) or None,
        "rope_parameters": {
            SLIDING: {"rope_type": "default", "rope_theta": file.real("rope.freq_base_swa", 10000.0)},
            FULL: {
                "rope_type": "proportional",
                "rope_theta": file.real("rope.freq_base", 10000.0),
                "partial_rotary_factor": 2 * rotated / size,
            },
        },
        "enable_moe_block": routes,
        **{attribute: file.count(key) for key, attribute in EXPERT_KEYS.items() if routes},
    }


FAMILIES = [
    Family(
        name="Gemma 4",
        architectures=classes("gemma4_text", "Gemma4", "Gemma4TextModel", "Gemma4ForConditionalGeneration"),
        target="gemma4",
        config=Gemma4Config,
        keys=KEYS,
        metadata=metadata,
        rules=rules,
        restore=restore,
    )
]
