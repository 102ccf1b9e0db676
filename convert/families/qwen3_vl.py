"""The text model of Qwen3-VL: Qwen3 with M-RoPE, to whose first layers the tower adds features (DeepStack)."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

from ...formats.metadata import Metadata
from ..family import Family
from ..mapping import decoder, experts, heads, mrope, qwen_vit
from ..mapping.config import unsupported
from ..mapping.header import Header, Settings
from ..mapping.rules import Either, Rule
from . import qwen
from .qwen3_moe import Qwen3MoeConfig


@dataclass(frozen=True, kw_only=True)
class Qwen3VLConfig(qwen.Qwen3Config):
    max_position_embeddings: int = 128000
    rope_theta: float = 5e5
    vision_config: dict[str, Any] | None = None


@dataclass(frozen=True, kw_only=True)
class Qwen3VLMoeConfig(Qwen3MoeConfig):
    intermediate_size: int = 5632
    num_attention_heads: int = 16
    num_key_value_heads: int | None = 16
    max_position_embeddings: int = 128000
    tie_word_embeddings: bool = True
    rope_theta: float = 5e5
    num_experts: int = 60
    num_experts_per_tok: int = 4
    moe_intermediate_size: int = 1408
    norm_topk_prob: bool = True
    vision_config: dict[str, Any] | None = None


def metadata(c: Qwen3VLConfig | Qwen3VLMoeConfig) -> Metadata:
    taps = qwen_vit.DeepStack.read(c.vision_config or {}).deepstack_visual_indexes
    if len(taps) >= c.num_hidden_layers:
        cause = f"deepstack_visual_indexes is {taps!r:.60}, for {c.num_hidden_layers} layers"
        raise unsupported(cause, "llama.cpp cannot add features to the last layer")
    return qwen.metadata(c) | mrope.in_turns(c, [24, 20, 20]) | {"n_deepstack_layers": len(taps)}


def rules(c: Qwen3VLConfig) -> Iterator[Rule]:
    yield from decoder.embeddings_and_head(c)
    yield from qwen.qwen3_layers(c, *decoder.mlp("mlp", c.hidden_size, c.intermediate_size))


def moe_rules(c: Qwen3VLMoeConfig) -> Iterator[Rule]:
    sizes = "mlp.experts", c.num_experts, c.hidden_size, c.moe_intermediate_size
    routed = Either(experts.InputFirst(*sizes), experts.weights(*sizes))
    yield from decoder.embeddings_and_head(c)
    yield from qwen.qwen3_layers(c, experts.router("mlp.gate", c.num_experts, c.hidden_size), routed)


def restore(file: Header) -> Settings:
    file.unread.discard("n_deepstack_layers")  # text has no features to add
    return mrope.restored(file, decoder.restore(file))


FAMILIES = [
    Family(
        name="Qwen3-VL",
        architectures=(
            *("qwen3_vl_text", "Qwen3VLForConditionalGeneration", "Qwen3VLModel", "qwen3_vl"),
            "Qwen3VLTextModel",
        ),
        target="qwen3vl",
        config=Qwen3VLConfig,
        keys=decoder.KEYS,
        metadata=metadata,
        rules=rules,
        head=heads.plain_or_reranker,
        restore=restore,
        unexported=mrope.WITH_TOWER_ONLY,
    ),
    Family(
        name="Qwen3-VL-MoE",
        architectures=(
            *("qwen3_vl_moe_text", "Qwen3VLMoeForConditionalGeneration", "Qwen3VLMoeModel", "qwen3_vl_moe"),
            "Qwen3VLMoeTextModel",
        ),
        target="qwen3vlmoe",
        config=Qwen3VLMoeConfig,
        keys=decoder.KEYS | experts.KEYS | experts.WIDTH,
        metadata=metadata,
        rules=moe_rules,
        restore=restore,
        unexported=mrope.WITH_TOWER_ONLY,
    ),
]
