"""Qwen4-MoE, as in Qwen3.8-Flash-Next: Qwen3.5-MoE with hyper-connections, sparse attention and n-gram embeddings."""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from ...formats.metadata import Metadata
from ..family import Family, classes
from ..mapping import decoder, delta_net, experts, ngrams, patterns
from ..mapping.config import invalid, unsupported
from ..mapping.delta_net import PLUS_ONE
from ..mapping.rules import Drop, Group, Rule, Split, Weight
from ..mapping.steps import Reshape
from . import qwen3_5

_MAX_NGRAM, _MAX_NGRAM_HEADS = 8, 64  # as many as llama.cpp loads


@dataclass(frozen=True, kw_only=True)
class Qwen4ExpConfig(qwen3_5.Qwen35MoeConfig):
    FIXED = delta_net.HybridConfig.FIXED | {
        "output_gate_type": "sigmoid",
        "norm_topk_prob": True,
        "indexer_kv_heads": 1,
    }
    # The checkpoint holds the table and the hash constants that follow from these.
    HARMLESS = ("seed", "ngram_vocab_size_base", "make_ngram_vocab_size_divisible_by", "split_ngram_parts")
    ASSUMED = {"number_of_conv_states": (1, 3)}

    num_experts: int = 512
    num_experts_per_tok: int = 10
    norm_topk_prob: bool = True
    output_gate_type: str | None = None
    partial_rotary_factor: float = 1.0
    hc_count: int = 4
    hc_lowrank: int = 320
    indexer_n_heads: int = 0
    indexer_kv_heads: int = 0
    indexer_head_dim: int = 0
    indexer_budget: int = 0
    indexer_compress_ratio: int = 0
    ple_layer_ids: list[int] | None = None
    ple_embed_dim: int | None = None
    ple_conv_kernel_size: int = 4
    ngram_size: int = 3
    heads_per_ngram: int = 8
    eos_token_id: int | list[int] | None = None
    image_token_id: int = 248056

    @cached_property
    def period(self) -> int:
        self.require_positive("full_attention_interval")
        stated = [patterns.FULL if kind == "indexed_attention" else kind for kind in self.layer_types or ()]
        return patterns.period_of(stated or None, self.full_attention_interval, self.num_hidden_layers, patterns.LINEAR)

    @property
    def kinds(self) -> list[str]:
        return patterns.every(self.period, self.num_hidden_layers, patterns.LINEAR)

    @property
    def ngram_heads(self) -> int:
        return (self.ngram_size - 1) * self.heads_per_ngram


KEYS = qwen3_5.MOE_KEYS | {
    "hyper_connection.count": "hc_count",
    "hyper_connection.low_rank": "hc_lowrank",
    "attention.indexer.head_count": "indexer_n_heads",
    "attention.indexer.key_length": "indexer_head_dim",
    "attention.indexer.top_k": "indexer_budget",
}


def metadata(c: Qwen4ExpConfig) -> Metadata:
    if min(c.hc_count, c.indexer_compress_ratio) < 2:
        raise unsupported("hc_count or indexer_compress_ratio is under 2", "llama.cpp needs both to be at least that")
    c.require_multiple("indexer_budget", c.indexer_compress_ratio)
    ratios = np.array([c.indexer_compress_ratio * (kind == patterns.FULL) for kind in c.kinds], np.uint32)
    return qwen3_5.metadata(c) | {"attention.compress_ratios": ratios} | (ple_metadata(c) if c.ple_layer_ids else {})


def ple_metadata(c: Qwen4ExpConfig) -> Metadata:
    layers = [number - 1 for number in set(c.ple_layer_ids or ())]  # the config counts from one
    if [dict(enumerate(c.kinds)).get(layer) for layer in layers] != [patterns.LINEAR]:
        raise unsupported(f"ple_layer_ids is {c.ple_layer_ids!r:.60}", "llama.cpp takes one layer of linear attention")
    c.require(ple_embed_dim=(c.hidden_size, None))
    c.require_positive("ngram_heads", "ple_conv_kernel_size")
    c.require_at_most("ngram_size", _MAX_NGRAM)
    c.require_at_most("ngram_heads", _MAX_NGRAM_HEADS)
    c.require_multiple("hidden_size", c.ngram_heads)
    if (end := next(iter(c.eos_token_id), None) if isinstance(c.eos_token_id, list) else c.eos_token_id) is None:
        raise invalid("eos_token_id is missing", "the n-grams start over at that token")
    keys: Metadata = {
        "ple.layers": np.array(layers, np.uint32),
        "ple.ngram_size": c.ngram_size,
        "ple.heads_per_ngram": c.heads_per_ngram,
        "ple.conv_kernel": c.ple_conv_kernel_size,
        "ple.eos_token_id": end,
        "embedding_length_per_layer_input": c.hidden_size // c.ngram_heads,
    }
    return keys | ({"ple.image_token_id": c.image_token_id} if c.image_token_id < c.vocab_size else {})


def hyper_connection(c: Qwen4ExpConfig, source: str, target: str, *, injects: bool = True) -> Rule:
    streams = c.hc_count * c.hidden_size
    rules = [
        decoder.norm("hc_norm", "norm", streams, PLUS_ONE),
        decoder.linear("input_mix_weight_down", "down", (c.hc_lowrank, streams)),
        decoder.linear("input_mix_weight_up", "up", (streams, c.hc_lowrank)),
    ]
    if injects:
        rules.append(decoder.linear("block_inject_weight", "inject", (c.hc_count, streams)))
    return Group(f"{source}.", f"{target}_", rules)


def indexer(c: Qwen4ExpConfig) -> Iterator[Rule]:
    parts = {"q_proj.weight": c.indexer_n_heads * c.indexer_head_dim, "k_proj.weight": c.indexer_head_dim}
    yield Split("index_qk_proj.weight", parts, (sum(parts.values()), c.hidden_size))
    yield from decoder.norms({"q_layernorm": "q_norm", "k_layernorm": "k_norm"}, c.indexer_head_dim, PLUS_ONE)


def ple(c: Qwen4ExpConfig, number: int) -> Iterator[Rule]:
    hidden, streams, kernel = c.hidden_size, c.hc_count * c.hidden_size, c.ple_conv_kernel_size
    rules = (
        decoder.linear("key_proj", "key", (streams, hidden)),
        decoder.linear("value_proj", "value", (hidden, hidden)),
        *decoder.norms({name: name for name in ("norm_key", "norm_query", "norm_conv")}, streams, PLUS_ONE),
        Weight("conv1d.weight", "conv1d.weight", (streams, 1, kernel), [Reshape((streams, kernel))]),
    )
    yield decoder.layer(number, Group("ple.", "ple_", rules))
    table = ngrams.Table(c.ngram_size, c.ngram_heads, hidden // c.ngram_heads)
    yield Group(f"model.layers.{number}.ple.ple_embedding.", "", [table])


def rules(c: Qwen4ExpConfig) -> Iterator[Rule]:
    c.require(linear_value_head_dim=c.linear_key_head_dim)
    c.require_multiple("linear_num_value_heads", c.linear_num_key_heads)
    mixers = {
        patterns.LINEAR: Group("linear_attn.", "", qwen3_5.delta_network(c)),
        patterns.FULL: Group("", "", (*delta_net.attention(c), Group("self_attn.indexer.", "indexer.", indexer(c)))),
    }
    common = (
        hyper_connection(c, "attn_hyper_connection", "hc_attn"),
        hyper_connection(c, "mlp_hyper_connection", "hc_ffn"),
        *experts.routed(c.num_experts, c.hidden_size, c.moe_intermediate_size),
        *experts.gated_shared(c.hidden_size, c.shared_expert_intermediate_size),
    )
    mixer = hyper_connection(c, "model.hyper_connection_mixer", "output_hc", injects=False)
    yield from decoder.embeddings_and_head(c, final_norm=mixer)
    for number, kind in enumerate(c.kinds):
        yield decoder.layer(number, mixers[kind], *common)
        if number + 1 in (c.ple_layer_ids or ()):
            c.require_positive("ngram_heads")
            yield from ple(c, number)
    yield Drop(r"^(model\.)?mtp\.", "the MTP layer of this architecture is not converted", warns=True)


FAMILIES = [
    Family(
        name="Qwen4-MoE",
        architectures=(
            *classes("qwen4_exp_text", "Qwen4Exp", "Qwen4ExpTextModel", "Qwen4ExpForConditionalGeneration"),
            *classes("qwen4_moe_text", "Qwen4Moe", "Qwen4MoeTextModel", "Qwen4MoeForConditionalGeneration"),
        ),
        target="qwen4exp",
        config=Qwen4ExpConfig,
        keys=KEYS,
        metadata=metadata,
        rules=rules,
        tensor_metadata=lambda _, tensors: ngrams.hash_keys(tensors),
    )
]
