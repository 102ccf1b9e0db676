"""DeepSeek V4: a window beside compressed keys, hyper-connections, and experts that the first layers pick by token."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np

from ...formats.metadata import Metadata
from ...formats.sources import MemorySource
from ...formats.tensors import Shape, Stored
from ...quant.errors import FormatError
from ...quant.types import TensorType
from ..family import LOADED_OTHERWISE, Family, classes
from ..mapping import decoder, experts, hyper_connections, rope
from ..mapping.config import checked, invalid, unsupported
from ..mapping.header import Header, Settings
from ..mapping.rope import Rope
from ..mapping.rules import Drop, Group, Named, Pool, Rename, Rule, Weight

SPARSE, HEAVY = 4, 128
"""How many tokens make one compressed key. llama.cpp has no other rates."""
RATES = {"compressed_sparse_attention": SPARSE, "heavily_compressed_attention": HEAVY}
# From the names of the published checkpoints to those of transformers, in this order.
RENAMED = {
    r"^(model\.)?embed\.": "model.embed_tokens.",
    r"^head\.": "lm_head.",
    r"^(model\.)?hc_head(_|\.hc_)": "model.hc_head.hc_",
    r"\.attn\.": ".self_attn.",
    r"\.ffn\.": ".mlp.",
    r"\.attn_norm\.": ".input_layernorm.",
    r"\.ffn_norm\.": ".post_attention_layernorm.",
    r"\.hc_(attn|ffn)_": r".\1_hc.",
    r"\.attn_sink$": ".sinks",
    r"\.indexer\.compressor\.": ".compressor.indexer.",
    r"\.indexer\.weights_proj\.": ".compressor.indexer.scorer.weights_proj.",
    r"\.indexer\.wq_b\.": ".compressor.indexer.q_b_proj.",
    r"(self_attn|compressor|indexer)\.norm\.": r"\1.kv_norm.",
    r"\.ape$": ".position_bias",
    r"\.w([qo]_[ab]|kv|gate)\.": r".\1_proj.",
    r"\.q_norm\.": ".q_a_norm.",
    r"\.gate\.bias$": ".gate.e_score_correction_bias",
    r"\.w1\.": ".gate_proj.",
    r"\.w3\.": ".up_proj.",
    r"\.w2\.": ".down_proj.",
}


@dataclass(frozen=True, kw_only=True)
class V4Config(decoder.DecoderConfig):
    ALIASES = {"n_routed_experts": ("num_local_experts",), "moe_intermediate_size": ("intermediate_size",)}
    FIXED = {
        "hidden_act": "silu",
        "kv_heads": 1,
        "scoring_func": "sqrtsoftplus",
        "norm_topk_prob": True,
        "n_shared_experts": 1,
        "hc_mult": hyper_connections.MIXED_STREAMS,
        "compress_rates": (None, RATES),
    }
    HARMLESS = ("expert_dtype",)  # shown by the weights
    ASSUMED = {"topk_method": "noaux_tc", "compress_rate_csa": SPARSE, "compress_rate_hca": HEAVY}
    ROPE_TYPES = ("default", "yarn")

    vocab_size: int = 129280
    num_hidden_layers: int = 43
    num_attention_heads: int = 64
    num_key_value_heads: int | None = 1
    head_dim: int | None = 512
    max_position_embeddings: int = 1048576
    partial_rotary_factor: float = 0.125
    qk_rope_head_dim: int | None = None
    compress_rope_theta: float = 160000.0
    q_lora_rank: int = 1024
    o_groups: int = 8
    o_lora_rank: int = 1024
    sliding_window: int = 128
    layer_types: list[str] | None = None
    compress_ratios: list[int] | None = None
    compress_rates: dict[str, Any] | None = None
    index_n_heads: int = 64
    index_head_dim: int = 128
    index_topk: int = 512
    hc_mult: int = hyper_connections.MIXED_STREAMS
    hc_sinkhorn_iters: int = 20
    hc_eps: float = 1e-6
    mlp_layer_types: list[str] | None = None
    num_hash_layers: int = 3
    n_routed_experts: int = 256
    n_shared_experts: int = 1
    num_experts_per_tok: int = 6
    moe_intermediate_size: int = 2048
    scoring_func: str = "sqrtsoftplus"
    norm_topk_prob: bool = True
    routed_scaling_factor: float = 1.5
    swiglu_limit: float = 10.0

    def rope_of(self, kind: str) -> dict[str, Any]:
        """Layers that compress have a RoPE of their own. Published configs state only that one's scaling."""
        stated = self.rope_parameters or {}
        if {"main", "compress"} <= stated.keys():
            return dict(checked(f"rope_parameters.{kind}", stated[kind], dict))
        fraction = self.qk_rope_head_dim / self.head_size if self.qk_rope_head_dim else self.partial_rotary_factor
        if kind == "main":
            return {"partial_rotary_factor": fraction}
        scaling = self.rope_scaling or stated
        unit = {"attention_factor": 1.0} if "yarn" in (scaling.get("rope_type"), scaling.get("type")) else {}
        return unit | scaling | {"rope_theta": self.compress_rope_theta, "partial_rotary_factor": fraction}

    @property
    def stated_rope(self) -> Mapping[str, Any]:
        return self.rope_of("compress")

    @property
    def rope_sections(self) -> Mapping[str, Mapping[str, Any]]:
        return {f"rope_parameters.{kind}": self.rope_of(kind) for kind in ("main", "compress")}

    @property
    def kinds(self) -> list[int]:
        """Each layer's rate of compression, or zero for a window alone."""
        depth = self.num_hidden_layers
        named = [{**RATES, "sliding_attention": 0}.get(kind, -1) for kind in self.layer_types or ()]
        rates = (named or self.compress_ratios or [SPARSE if n % 2 and n > 1 else HEAVY for n in range(depth)])[:depth]
        if len(rates) != depth or not {*rates} <= {0, SPARSE, HEAVY}:
            raise invalid(f"layer_types or compress_ratios must give each layer a rate of 0, {SPARSE} or {HEAVY}")
        return rates

    @property
    def hashed_layers(self) -> int:
        if (kinds := self.mlp_layer_types) is None:
            return min(self.num_hash_layers, self.num_hidden_layers)
        if kinds != sorted(kinds) or not {*kinds} <= {"hash_moe", "moe"}:
            raise unsupported("mlp_layer_types is irregular", "llama.cpp needs the 'hash_moe' layers before the 'moe'")
        return kinds.count("hash_moe")


KEYS = {
    **{key: name for key, name in experts.GROUPED_KEYS.items() if name != "first_k_dense_replace"},
    "feed_forward_length": "moe_intermediate_size",
    "swiglu_clamp_exp": "swiglu_limit",
    "attention.q_lora_rank": "q_lora_rank",
    "attention.sliding_window": "sliding_window",
    "attention.output_group_count": "o_groups",
    "attention.output_lora_rank": "o_lora_rank",
    "attention.indexer.head_count": "index_n_heads",
    "attention.indexer.key_length": "index_head_dim",
    "attention.indexer.top_k": "index_topk",
    **hyper_connections.MIXED_KEYS,
}


def metadata(c: V4Config) -> Metadata:
    outside = {"rope_theta": c.rope_theta, "max_position_embeddings": c.max_position_embeddings}
    main = Rope.merge(outside, c.rope_of("main"))
    main.require(rope_type="default", partial_rotary_factor=c.rotary_fraction)
    c.rope.require(magnitude=1)
    if c.head_size == c.index_head_dim:
        raise unsupported("head_dim equals index_head_dim", "llama.cpp tells their caches apart by these sizes")
    keys = decoder.rope_metadata(c)
    keys.pop("rope.scaling.attn_factor", None)  # llama.cpp cancels YaRN's magnitude by itself here
    return keys | {
        "rope.freq_base": main.rope_theta,
        "attention.compress_rope_freq_base": c.rope.rope_theta,
        "attention.compress_ratios": np.array(c.kinds, np.uint32),
        "hash_layer_count": c.hashed_layers,
        "expert_gating_func": experts.SQRT_SOFTPLUS,
    }


@dataclass(frozen=True)
class ExpertsByToken(Rule):
    """A table of experts' numbers, which llama.cpp takes as I32."""

    shape: Shape
    count: int

    def forward(self, source: Pool) -> Named:
        tensor = source.take_raw(name := "mlp.gate.tid2eid", self.shape)
        is_whole = tensor.type in (TensorType.I32, TensorType.I64)
        if not is_whole or (numbers := tensor.numpy()).min() < 0 or numbers.max() >= self.count:
            cause = f"this table must hold whole numbers below {self.count}, the number of experts"
            raise FormatError.of("bad-weight", source.prefix + name, cause)
        stored = MemorySource(numbers.astype("<i4").tobytes())
        yield "ffn_gate_tid2eid.weight", Stored(TensorType.I32, self.shape, stored, 0)

    def backward(self, target: Pool) -> Named:
        yield "mlp.gate.tid2eid", target.take_raw("ffn_gate_tid2eid.weight", self.shape)


def compressor(c: V4Config, source: str, target: str, rate: int, size: int) -> Iterator[Rule]:
    width = 2 * size if rate == SPARSE else size  # its groups overlap
    yield from (decoder.linear(f"{source}.{x}_proj", f"{target}_{x}", (width, c.hidden_size)) for x in ("kv", "gate"))
    yield Weight(f"{source}.position_bias", f"{target}_ape.weight", (rate, width))
    yield decoder.norm(f"{source}.kv_norm", f"{target}_norm", size)


def attention(c: V4Config, rate: int) -> Iterator[Rule]:
    hidden, rank, size = c.hidden_size, c.q_lora_rank, c.head_size
    queries, grouped = c.num_attention_heads * size, c.o_groups * c.o_lora_rank
    yield Weight("sinks", "attn_sinks.weight", (c.num_attention_heads,))
    yield decoder.linear("q_a_proj", "attn_q_a", (rank, hidden))
    yield decoder.norm("q_a_norm", "attn_q_a_norm", rank)
    yield decoder.linear("q_b_proj", "attn_q_b", (queries, rank))
    yield decoder.linear("kv_proj", "attn_kv", (size, hidden))
    yield decoder.norm("kv_norm", "attn_kv_a_norm", size)
    yield decoder.linear("o_a_proj", "attn_output_a", (grouped, queries // c.o_groups))
    yield decoder.linear("o_b_proj", "attn_output_b", (hidden, grouped))
    if rate:
        yield from compressor(c, "compressor", "attn_compressor", rate, size)
    if rate == SPARSE:
        indexer, heads = "compressor.indexer", c.index_n_heads
        yield from compressor(c, indexer, "indexer_compressor", rate, c.index_head_dim)
        yield decoder.linear(f"{indexer}.q_b_proj", "indexer.attn_q_b", (heads * c.index_head_dim, rank))
        yield decoder.linear(f"{indexer}.scorer.weights_proj", "indexer.proj", (heads, hidden))


def block(c: V4Config, number: int, rate: int) -> Iterator[Rule]:
    count = c.n_routed_experts
    yield from decoder.pre_norms(c)
    yield from hyper_connections.around_blocks(c.hc_mult, c.hidden_size, mixed=True)
    yield Group("self_attn.", "", attention(c, rate))
    yield from experts.routed(count, c.hidden_size, c.moe_intermediate_size)
    yield from decoder.mlp("mlp.shared_experts", c.hidden_size, c.moe_intermediate_size, suffix="_shexp")
    if number < c.hashed_layers:
        yield ExpertsByToken((c.vocab_size, c.num_experts_per_tok), count)
    else:
        yield Weight("mlp.gate.e_score_correction_bias", "exp_probs_b.bias", (count,))


def rules(c: V4Config) -> Iterator[Rule]:
    c.require_multiple("num_attention_heads", c.o_groups)
    yield Drop(r"^(model\.)?mtp\.", "this architecture's MTP layers are not converted", warns=True)
    yield from (Rename(*names) for names in RENAMED.items())
    yield from decoder.embeddings_and_head(c, always_head=True)
    yield from hyper_connections.head(c.hc_mult, c.hidden_size)
    for number, rate in enumerate(c.kinds):
        yield decoder.layer(number, *block(c, number, rate))


def restore(file: Header) -> Settings:
    experts.require_gating(file, experts.SQRT_SOFTPLUS)
    rotated = file.count("rope.dimension_count")
    return {
        **rope.restore(file, rotated),
        "qk_rope_head_dim": rotated,
        "compress_rope_theta": file.real("attention.compress_rope_freq_base"),
        "compress_ratios": file.get("attention.compress_ratios", list)[: file.layers],
        "num_hash_layers": file.count("hash_layer_count", 0),
        "moe_intermediate_size": file.count("expert_feed_forward_length"),
        "swiglu_limit": file.for_all_layers("swiglu_clamp_exp"),
    }


FAMILIES = [
    Family(
        name="DeepSeek V4",
        architectures=classes("deepseek_v4", "DeepseekV4"),
        target="deepseek4",
        config=V4Config,
        keys=KEYS,
        metadata=metadata,
        rules=rules,
        restore=restore,
        unexported=LOADED_OTHERWISE,
    )
]
