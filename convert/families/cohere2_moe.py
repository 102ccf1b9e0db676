"""Cohere's mixtures of experts: Cohere 2 with dense layers first, and RMS norms if the config has their epsilon."""

from collections.abc import Iterator
from dataclasses import dataclass

from ...formats.metadata import Metadata
from ..family import Family, classes
from ..mapping import decoder, experts, mtp, patterns, sparse_layers
from ..mapping.header import Header, Settings
from ..mapping.patterns import FULL, SLIDING
from ..mapping.rules import Maybe, Rule
from . import cohere, cohere2

RMS_EPS, LAYER_NORM_EPS = "attention.layer_norm_rms_epsilon", "attention.layer_norm_epsilon"


@dataclass(frozen=True, kw_only=True)
class Cohere2MoeConfig(cohere2.Cohere2Config, sparse_layers.SparseConfig):
    ALIASES = {"stated_rms_eps": ("rms_norm_eps",)}
    FIXED = sparse_layers.SparseConfig.FIXED | {
        "use_qk_norm": False,
        "expert_selection_fn": ("softmax", "sigmoid"),
        "prefix_dense_sliding_window_pattern": 1,
    }

    head_dim: int | None = 128
    stated_rms_eps: float | None = None
    num_experts: int = 8
    num_experts_per_tok: int = 2
    num_shared_experts: int = 0
    shared_expert_combination_strategy: str = "average"
    expert_selection_fn: str = "softmax"
    norm_topk_prob: bool = True
    first_k_dense_replace: int = 0
    prefix_dense_intermediate_size: int | None = None
    prefix_dense_sliding_window_pattern: int = 1

    @property
    def dense_width(self) -> int:
        return self.prefix_dense_intermediate_size or self.intermediate_size

    @property
    def kinds(self) -> list[str]:
        self.require_positive("sliding_window_pattern")
        dense = min(self.first_k_dense_replace, self.num_hidden_layers)
        usual = [FULL] * dense + patterns.every(self.sliding_window_pattern, self.num_hidden_layers - dense, SLIDING)
        return patterns.checked_types(self.layer_types or usual, self.num_hidden_layers, SLIDING)


KEYS = {key: name for key, name in sparse_layers.KEYS.items() if key != RMS_EPS} | {
    "feed_forward_length": "dense_width",
    "expert_feed_forward_length": "intermediate_size",
    "logit_scale": "logit_scale",
}


def metadata(c: Cohere2MoeConfig) -> Metadata:
    key, epsilon = (LAYER_NORM_EPS, "layer_norm_eps") if c.stated_rms_eps is None else (RMS_EPS, "stated_rms_eps")
    c.require_positive(epsilon)
    if c.num_shared_experts:
        c.require(shared_expert_combination_strategy="average")
    is_softmax = c.expert_selection_fn == "softmax"
    return {
        key: getattr(c, epsilon),
        **decoder.rope_metadata(c),
        **patterns.listed_windows(c.sliding_window, c.kinds),
        **sparse_layers.shared_metadata(c, c.intermediate_size),
        "expert_gating_func": experts.SOFTMAX if is_softmax else experts.SIGMOID,
        "expert_weights_norm": is_softmax or c.norm_topk_prob,  # its softmax is over the chosen experts alone
    }


def rules(c: Cohere2MoeConfig) -> Iterator[Rule]:
    attention = decoder.norm("input_layernorm", "attn_norm", c.hidden_size), *decoder.attention(c)
    dense = [*attention, *decoder.mlp("mlp", c.hidden_size, c.dense_width)]
    sparse = [*attention, *sparse_layers.sparse(c, c.intermediate_size)]
    yield cohere.ZERO_BIASES
    yield from decoder.embeddings_and_head(c)
    yield from (decoder.layer(n, *(dense if n < c.dense_layers else sparse)) for n in range(c.num_hidden_layers))
    yield Maybe(mtp.last_layer(c, sparse))


def restore(file: Header) -> Settings:
    is_softmax = file.count("expert_gating_func", 0) == experts.SOFTMAX
    if not (is_softmax and file.get("expert_weights_norm", bool)):
        experts.require_gating(file, experts.SIGMOID)
    return {
        **sparse_layers.restore(file),
        **patterns.restore_listed(file),
        "rms_norm_eps": file.real(RMS_EPS, 0.0) or None,
        "layer_norm_eps": file.real(LAYER_NORM_EPS, 1e-5),
        "prefix_dense_intermediate_size": file.count("feed_forward_length"),
        "expert_selection_fn": "softmax" if is_softmax else "sigmoid",
        "norm_topk_prob": file.get("expert_weights_norm", bool),
        "num_nextn_predict_layers": file.count(mtp.LAYER_COUNT, 0),
    }


FAMILIES = [
    Family(
        name="Cohere 2 MoE",
        architectures=classes("cohere2_moe", "Cohere2Moe"),
        target="cohere2moe",
        config=Cohere2MoeConfig,
        keys=KEYS,
        metadata=metadata,
        rules=rules,
        tensor_metadata=mtp.layer_counts,
        restore=restore,
    )
]
