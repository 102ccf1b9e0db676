"""K-EXAONE: DeepSeek V3's experts with a sliding window, and no RoPE in the full layers."""

from collections.abc import Iterator
from dataclasses import dataclass

from ...formats.metadata import Metadata
from ..family import Family, classes
from ..mapping import decoder, experts, patterns, sparse_layers
from ..mapping.header import Header, Settings
from ..mapping.rules import Either, Rule, Weight
from . import exaone4


@dataclass(frozen=True, kw_only=True)
class ExaoneMoeConfig(exaone4.Exaone4Config, sparse_layers.SparseConfig):
    FIXED = exaone4.Exaone4Config.FIXED | {"n_group": 1}
    HARMLESS = ("is_moe_layer|sliding_windows|topk_group",)  # they restate other keys
    ASSUMED = {"scoring_func": "sigmoid"}

    num_experts: int = 64
    moe_intermediate_size: int = 1024
    norm_topk_prob: bool = True
    routed_scaling_factor: float = 2.5
    n_group: int = 1


WEIGHING = {"expert_weights_norm": "norm_topk_prob", "expert_weights_scale": "routed_scaling_factor"}


def metadata(c: ExaoneMoeConfig) -> Metadata:
    c.require_positive("num_shared_experts")
    keys = decoder.rope_metadata(c) | exaone4.window_metadata(c) | {"expert_gating_func": experts.SIGMOID}
    return keys | sparse_layers.shared_metadata(c, c.moe_intermediate_size)


def rules(c: ExaoneMoeConfig) -> Iterator[Rule]:
    dense = [*decoder.mlp("mlp", c.hidden_size, c.intermediate_size)]
    biases = (Weight(f"{m}.e_score_correction_bias", "exp_probs_b.bias", (c.num_experts,)) for m in ("mlp", "mlp.gate"))
    sparse = [*sparse_layers.sparse(c, c.moe_intermediate_size), Either(*biases)]
    yield exaone4.WITHOUT_MTP
    yield from decoder.embeddings_and_head(c, always_head=True)
    for number in range(c.num_hidden_layers):
        feed_forward = dense if number < c.dense_layers else sparse
        yield decoder.layer(number, *decoder.pre_norms(c), *decoder.attention(c), *decoder.head_norms(c), *feed_forward)


def restore(file: Header) -> Settings:
    experts.require_gating(file, experts.SIGMOID)
    return sparse_layers.restore(file) | patterns.restore_listed(file, 4)


FAMILIES = [
    Family(
        name="EXAONE MoE",
        architectures=classes("exaone_moe", "ExaoneMoe", "ExaoneMoEForCausalLM"),
        target="exaone-moe",
        config=ExaoneMoeConfig,
        keys=sparse_layers.KEYS | experts.WIDTH | WEIGHING,
        metadata=metadata,
        rules=rules,
        restore=restore,
    )
]
