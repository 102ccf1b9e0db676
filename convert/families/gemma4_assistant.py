"""Gemma 4's assistants: draft models that take the hidden state of a Gemma 4, and attend to its KV cache."""

from collections.abc import Iterator
from dataclasses import dataclass, replace

from ...formats.metadata import Metadata
from ...quant.errors import note, warn
from ..family import Family
from ..mapping import decoder, mtp
from ..mapping.config import unsupported
from ..mapping.rules import Drop, Rule
from . import gemma4


@dataclass(frozen=True, kw_only=True)
class AssistantConfig(gemma4.Gemma4Config):
    FIXED = gemma4.Gemma4Config.FIXED | {
        **dict.fromkeys(("enable_moe_block", "use_double_wide_mlp"), False),
        "hidden_size_per_layer_input": 0,
        "tie_word_embeddings": True,
    }
    HARMLESS = ("num_centroids|centroid_intermediate_top_k",)

    hidden_size_per_layer_input: int = 0
    backbone_hidden_size: int = 1536
    use_ordered_embeddings: bool = False

    def shares_kv(self, number: int) -> bool:
        return True


@dataclass(frozen=True, kw_only=True)
class UnifiedAssistantConfig(AssistantConfig):
    max_position_embeddings: int = 262144
    sliding_window: int = 1024
    use_bidirectional_attention: bool | str | None = "vision"
    backbone_hidden_size: int = 3840


KEYS = gemma4.KEYS | {
    "embedding_length_out": "backbone_hidden_size",
    "attention.shared_kv_layers": "num_hidden_layers",
    mtp.LAYER_COUNT: "num_hidden_layers",
}


def metadata(c: AssistantConfig) -> Metadata:
    c.require(num_kv_shared_layers=(0, c.num_hidden_layers))
    if c.backbone_hidden_size == c.hidden_size:
        raise unsupported("backbone_hidden_size equals hidden_size", "llama.cpp needs them to differ")
    cause = "past its window, llama.cpp drafts from slightly fewer tokens than transformers"
    note("runtime-differs", "sliding_window", cause)
    if c.use_ordered_embeddings:
        cause = "llama.cpp drafts from all tokens, and transformers only from those of the nearest centroids"
        warn("runtime-differs", "use_ordered_embeddings", cause)
    # transformers caps no assistant's logits.
    return {key: value for key, value in gemma4.metadata(c).items() if key != "final_logit_softcapping"}


def rules(c: AssistantConfig) -> Iterator[Rule]:
    yield Drop(r"^masked_embedding\.", "llama.cpp scores every token")
    yield Drop(r"^lm_head\.weight$", "llama.cpp always ties it", only_with="model.embed_tokens.weight")
    yield decoder.linear("pre_projection", "nextn.pre_projection", (c.hidden_size, 2 * c.backbone_hidden_size))
    yield decoder.linear("post_projection", "nextn.post_projection", (c.backbone_hidden_size, c.hidden_size))
    yield from gemma4.rules(replace(c, num_kv_shared_layers=0))


ASSISTANT = Family(
    name="Gemma 4 Assistant",
    architectures=("gemma4_assistant", "Gemma4AssistantForCausalLM"),
    target="gemma4-assistant",
    config=AssistantConfig,
    keys=KEYS,
    metadata=metadata,
    rules=rules,
    is_draft=True,
)
UNIFIED = "gemma4_unified_assistant", "Gemma4UnifiedAssistantForCausalLM"
FAMILIES = [
    ASSISTANT,
    replace(ASSISTANT, name="Gemma 4 Unified Assistant", architectures=UNIFIED, config=UnifiedAssistantConfig),
]
