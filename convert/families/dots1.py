"""dots.llm1: Qwen3's attention with DeepSeek V3's experts."""

from collections.abc import Iterator
from dataclasses import dataclass, field

from ...formats.metadata import Metadata
from ..family import Family, classes
from ..mapping import decoder, experts, patterns
from ..mapping.header import Header, Settings
from ..mapping.rules import Rule


@dataclass(frozen=True, kw_only=True)
class Dots1Config(experts.GroupedConfig):
    ASSUMED = {"scoring_func": ("sigmoid", "noaux_tc"), "topk_method": "noaux_tc", "moe_layer_freq": 1}
    FIXED = experts.GroupedConfig.FIXED | {"attention_bias": False}
    STATED_AS = {**experts.GroupedConfig.STATED_AS, "window": "layer_types"}

    vocab_size: int = 152064
    hidden_size: int = 4608
    intermediate_size: int = 10944
    num_hidden_layers: int = 62
    num_key_value_heads: int | None = 32
    moe_intermediate_size: int = 1408
    n_shared_experts: int = field()
    first_k_dense_replace: int = 0
    norm_topk_prob: bool = False
    sliding_window: int | None = 4096
    max_window_layers: int = 62
    layer_types: list[str] | None = None

    @property
    def window(self) -> int | None:
        if self.layer_types is None:
            return self.sliding_window if self.max_window_layers < self.num_hidden_layers else None
        return self.sliding_window if patterns.SLIDING in self.layer_types else None


def metadata(c: Dots1Config) -> Metadata:
    return decoder.without_window(c, c.window) | experts.group_metadata(c) | {"expert_gating_func": experts.SIGMOID}


def rules(c: Dots1Config) -> Iterator[Rule]:
    c.require(kv_heads=c.num_attention_heads)
    attention = *decoder.pre_norms(c), *decoder.attention(c), *decoder.head_norms(c)
    yield from decoder.embeddings_and_head(c, always_head=True)
    for number in range(c.num_hidden_layers):
        yield decoder.layer(number, *attention, *experts.grouped(c, number, biased=True))


def restore(file: Header) -> Settings:
    experts.require_gating(file, experts.SIGMOID)
    return decoder.restore(file) | experts.restore_groups(file) | {"sliding_window": None}


FAMILIES = [
    Family(
        name="Dots1",
        architectures=classes("dots1", "Dots1"),
        target="dots1",
        config=Dots1Config,
        keys=experts.GROUPED_KEYS,
        metadata=metadata,
        rules=rules,
        restore=restore,
    )
]
