"""GLM-4.5 to 4.7: DeepSeek V3's experts with plain attention, and a multi-token prediction (MTP) layer."""

from collections.abc import Iterator
from dataclasses import dataclass

from ...formats.metadata import Metadata
from ..family import Family, classes
from ..mapping import decoder, experts, mrope, mtp
from ..mapping.header import Header, Settings
from ..mapping.rules import Maybe, Rule
from . import glm4


@dataclass(frozen=True, kw_only=True)
class Glm4MoeConfig(experts.GroupedConfig):
    FIXED = {"hidden_act": "silu"}
    ASSUMED = {"scoring_func": "sigmoid", "topk_method": "noaux_tc"}

    vocab_size: int = 151552
    intermediate_size: int = 10944
    num_hidden_layers: int = 46
    num_attention_heads: int = 96
    num_key_value_heads: int | None = 8
    max_position_embeddings: int = 131072
    rms_norm_eps: float = 1e-5
    partial_rotary_factor: float = 0.5
    use_qk_norm: bool = False
    n_routed_experts: int = 128
    num_experts_per_tok: int = 8
    moe_intermediate_size: int = 1408
    first_k_dense_replace: int = 1


def metadata(c: Glm4MoeConfig) -> Metadata:
    return decoder.rope_metadata(c) | experts.group_metadata(c) | {"expert_gating_func": experts.SIGMOID}


def block(c: Glm4MoeConfig, number: int) -> Iterator[Rule]:
    yield from decoder.norms(decoder.NORMS_BY_PLACE, c.hidden_size)
    yield from decoder.attention(c, output_bias=False)
    if c.use_qk_norm:
        yield from decoder.head_norms(c)
    yield from experts.grouped(c, number, biased=True)


def rules(c: Glm4MoeConfig) -> Iterator[Rule]:
    last = c.num_hidden_layers
    yield from decoder.embeddings_and_head(c)
    for number in range(last):
        yield decoder.layer(number, *block(c, number))
    yield Maybe(mtp.last_layer(c, block(c, last)))


def restore(file: Header) -> Settings:
    experts.require_gating(file, experts.SIGMOID)
    return {
        **glm4.restore(file),
        **experts.restore_groups(file),
        "use_qk_norm": "blk.0.attn_q_norm.weight" in file.tensors,
        "num_nextn_predict_layers": file.count("nextn_predict_layers", 0),
    }


FAMILIES = [
    Family(
        name="GLM-4-MoE",
        architectures=classes("glm4_moe", "Glm4Moe"),
        target="glm4moe",
        config=Glm4MoeConfig,
        keys=experts.GROUPED_KEYS,
        metadata=metadata,
        rules=rules,
        tensor_metadata=mtp.layer_counts,
        restore=restore,
        recognises=lambda file: not mrope.is_used(file),
    )
]
