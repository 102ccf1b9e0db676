"""MiniMax-M3: gpt-oss's SwiGLU, Gemma's norms, and sparse attention (MSA), whose indexer picks blocks of tokens."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from typing import Any, Self

import numpy as np

from ...formats.metadata import Metadata
from ..family import LOADED_OTHERWISE, Family, classes
from ..mapping import decoder, experts, patterns, sparse_layers
from ..mapping.config import checked, unsupported
from ..mapping.header import Header, Settings
from ..mapping.rules import Drop, Either, Group, Rename, Rule, Weight
from ..mapping.steps import Add

INDEXED = "indexed_attention"
PLUS_ONE = [Add(1)]
# Published configs keep these in `sparse_attention_config`.
NESTED = {
    "sparse_num_index_heads": "index_n_heads",
    "sparse_index_dim": "index_head_dim",
    "sparse_block_size": "index_block_size",
    "sparse_topk_blocks": "index_topk_blocks",
    "sparse_local_block": "index_local_blocks",
}
NESTED_ASSUMED = {"use_sparse_attention": True, "sparse_init_block": 0, "sparse_score_type": "max"}


@dataclass(frozen=True, kw_only=True)
class MiniMaxM3Config(sparse_layers.SparseConfig):
    FIXED = {"attention_bias": False, "swiglu_alpha": 1.702, "swiglu_limit": 7}
    HARMLESS = ("n_shared_experts|merged_hidden_size",)  # shown by the weights
    ASSUMED = dict.fromkeys(("use_qk_norm", "use_gemma_norm", "use_routing_bias"), True) | {
        "scoring_func": "sigmoid",
        "qk_norm_type": "per_head",
        "attention_output_gate": False,
        "swiglu_beta": 1,
    }

    vocab_size: int = 200064
    hidden_size: int = 6144
    intermediate_size: int = 3072
    dense_intermediate_size: int = 12288
    shared_intermediate_size: int = 3072
    num_hidden_layers: int = 60
    num_attention_heads: int = 64
    num_key_value_heads: int | None = 4
    head_dim: int | None = 128
    max_position_embeddings: int = 524288
    rms_norm_eps: float = 1e-6
    rope_theta: float = 5e6
    swiglu_alpha: float = 1.702
    swiglu_limit: float = 7.0
    num_experts: int = 128
    num_experts_per_tok: int = 4
    first_k_dense_replace: int = 0
    routed_scaling_factor: float = 2.0
    layer_types: list[str] | None = None
    index_n_heads: int = 4
    index_head_dim: int = 128
    index_block_size: int = 128
    index_topk_blocks: int = 16
    index_local_blocks: int = 1

    @classmethod
    def read(cls, raw: Mapping[str, Any]) -> Self:
        """Published configs have a flag for each layer, where transformers lists kinds."""
        nested = checked("sparse_attention_config", raw.get("sparse_attention_config") or {}, dict)
        settings = {**raw, **{name: nested[key] for key, name in NESTED.items() if key in nested}}
        for name, holder, flags, kinds in (
            ("layer_types", nested, "sparse_attention_freq", (patterns.FULL, INDEXED)),
            ("mlp_layer_types", raw, "moe_layer_freq", ("dense", "sparse")),
        ):
            if raw.get(name) is None and holder.get(flags) is not None:
                settings[name] = [kinds[flag > 0] for flag in checked(flags, holder[flags], list[int])]
        return super().read(settings)

    def unknown_keys(self, raw: Mapping[str, Any]) -> dict[str, Any]:
        """transformers ignores `rotary_dim`, which should restate the share of a head that is rotated."""
        unknown = super().unknown_keys(raw)
        nested = unknown.pop("sparse_attention_config", None) or {}
        unknown.pop("moe_layer_freq", None)
        if unknown.get("rotary_dim") == self.rope.dimensions(self.head_size):
            del unknown["rotary_dim"]
        read = {*NESTED, "sparse_attention_freq", "sparse_disable_index_value"}  # the last is shown by the weights
        others = {key: value for key, value in nested.items() if key not in read and value != NESTED_ASSUMED.get(key)}
        return unknown | {f"sparse_attention_config.{key}": value for key, value in others.items()}

    @property
    def kinds(self) -> list[str]:
        stated = self.layer_types or [patterns.FULL] * self.num_hidden_layers
        kinds = [INDEXED if kind == "minimax_m3_sparse" else kind for kind in stated]
        return patterns.checked_types(kinds, self.num_hidden_layers, INDEXED)


KEYS = sparse_layers.KEYS | {
    "feed_forward_length": "dense_intermediate_size",
    "expert_feed_forward_length": "intermediate_size",
    "expert_weights_scale": "routed_scaling_factor",
    "attention.indexer.head_count": "index_n_heads",
    "attention.indexer.key_length": "index_head_dim",
    "attention.indexer.top_k": "index_topk_blocks",
    "attention.indexer.block_size": "index_block_size",
}


def metadata(c: MiniMaxM3Config) -> Metadata:
    c.require_positive("shared_intermediate_size")
    c.require_multiple("shared_intermediate_size", c.intermediate_size)
    if INDEXED in c.kinds:
        c.require(index_n_heads=c.kv_heads)
        if c.rope.dimensions(c.head_size) > c.index_head_dim:
            raise unsupported(f"index_head_dim is {c.index_head_dim}", "llama.cpp needs it to span the rotated values")
    return decoder.rope_metadata(c) | {
        "expert_shared_count": c.shared_intermediate_size // c.intermediate_size,
        "expert_gating_func": experts.SIGMOID,
        "expert_weights_norm": True,
        "attention.indexer.local_blocks": c.index_local_blocks,
        "attention.indexer.types": np.array(c.kinds) == INDEXED,
    }


def mlp(source: str, hidden: int, width: int, suffix: str = "") -> Rule:
    fused = f"{source}.gate_up_proj.weight", f"{source}.down_proj.weight"
    apart = Group("", "", decoder.mlp(source, hidden, width, suffix=suffix))
    return Either(apart, experts.fused_mlp(*fused, hidden, width, suffix=suffix))


def block(c: MiniMaxM3Config, number: int, kind: str) -> Iterator[Rule]:
    hidden, size = c.hidden_size, c.index_head_dim
    yield from (*decoder.pre_norms(c, PLUS_ONE), *decoder.attention(c), *decoder.head_norms(c, PLUS_ONE))
    if kind == INDEXED:
        for x, heads in {"q": c.index_n_heads, "k": 1}.items():
            yield decoder.linear(f"self_attn.indexer.{x}_proj", f"indexer.{x}_proj", (heads * size, hidden))
            yield decoder.norm(f"self_attn.indexer.{x}_norm", f"indexer.{x}_norm", size, PLUS_ONE)
    if number < c.dense_layers:
        yield mlp("mlp", hidden, c.dense_intermediate_size)
        return
    yield experts.router("mlp.gate", c.num_experts, hidden)
    yield Weight("mlp.gate.e_score_correction_bias", "exp_probs_b.bias", (c.num_experts,))
    yield experts.weights("mlp.experts", c.num_experts, hidden, c.intermediate_size, experts.W1_W3_W2)
    yield mlp("mlp.shared_experts", hidden, c.shared_intermediate_size, "_shexp")


def rules(c: MiniMaxM3Config) -> Iterator[Rule]:
    towers = r"^(model\.)?(vision_tower|multi_modal_projector|patch_merge_mlp)\b"
    yield Drop(towers, decoder.TEXT_ONLY, warns=True)
    yield Drop(r"(^|\.)mtp\.", "llama.cpp runs no MTP layer of this architecture", warns=True)
    yield Rename(r"\.block_sparse_moe\.(?=e_score)", ".mlp.gate.")
    yield Rename(r"\.block_sparse_moe\.", ".mlp.")
    yield Rename(r"\.self_attn\.index_", ".self_attn.indexer.")
    final_norm = decoder.norm("model.norm", "output_norm", c.hidden_size, PLUS_ONE)
    yield from decoder.embeddings_and_head(c, always_head=True, final_norm=final_norm)
    yield from (decoder.layer(number, *block(c, number, kind)) for number, kind in enumerate(c.kinds))


def restore(file: Header) -> Settings:
    settings = sparse_layers.restore(file)
    del settings["num_shared_experts"]
    indexed = [f"blk.{number}.indexer.q_proj.weight" in file.tensors for number in range(file.layers)]
    return settings | {
        "layer_types": [INDEXED if flag else patterns.FULL for flag in indexed],
        "num_local_experts": file.count("expert_count"),
        "shared_intermediate_size": file.height("ffn_up_shexp.weight"),
        "index_local_blocks": file.count("attention.indexer.local_blocks", 0),
    }


FAMILIES = [
    Family(
        name="MiniMax-M3",
        architectures=(
            *classes("minimax_m3_vl_text", "MiniMaxM3VL", "MiniMaxM3SparseForCausalLM"),
            *("MiniMaxM3SparseForConditionalGeneration", "minimax_m3_vl"),
        ),
        target="minimax-m3",
        config=MiniMaxM3Config,
        keys=KEYS,
        metadata=metadata,
        rules=rules,
        restore=restore,
        unexported=LOADED_OTHERWISE,
    )
]
