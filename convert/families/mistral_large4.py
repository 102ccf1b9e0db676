"""Mistral Large 4: sparse latent attention with learned RoPE frequencies, a scalable softmax, and shared KV caches."""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from ...formats.metadata import Metadata
from ..family import Family
from ..mapping import decoder, experts
from ..mapping.config import invalid, unsupported
from ..mapping.rules import Drop, Group, Rename, Rule, Weight
from ..mapping.steps import Exp, Scale
from . import deepseek, deepseek_v32, glm_moe_dsa

TOWER = r"^(vision_encoder|vision_language_adapter|patch_merger|pre_mm_projector_norm)\b"
# From Mistral's own names, which transformers also saves, to those that it has in memory. In this order.
RENAMED = {
    r"^tok_embeddings\.": "model.embed_tokens.",
    r"^output\.": "lm_head.",
    r"^lerope\.": "model.rotary_emb.",
    r"\.attention\.": ".self_attn.",
    r"\.w([qo])\.": r".\1_proj.",
    r"\.wkv_a_with_mqa\.": ".kv_a_proj_with_mqa.",
    r"\.wkv_b\.": ".kv_b_proj.",
    r"\.kv_a_norm\.": ".kv_a_layernorm.",
    r"\.attention_norm\.": ".input_layernorm.",
    r"\.ffn_norm\.": ".post_attention_layernorm.",
    r"\.ssmax_scaling\.s$": ".softmax_scaling.scale",
    r"\.ssmax_scaling\.b$": ".softmax_scaling.bias",
    r"\.feed_forward\.": ".mlp.",
    r"(?<=\d)\.(?=(gate|experts|shared_experts)\.)": ".mlp.",
    **{rf"\.{old}\.": f".{new}." for old, new in zip(experts.W1_W3_W2, decoder.PROJECTIONS, strict=True)},
}


@dataclass(frozen=True, kw_only=True)
class MistralLarge4Config(glm_moe_dsa.GlmMoeDsaConfig):
    FIXED = deepseek.DeepSeekConfig.FIXED | {
        "scoring_func": "softmax",
        "topk_method": "greedy",
        "norm_topk_prob": True,
        "q_lora_rank": None,
    }
    ROPE_TYPES = ("default", "yarn")
    DEFAULT_ROPE = {"rope_type": "yarn", "factor": 2048, "original_max_position_embeddings": 512, "attention_factor": 1}

    vocab_size: int = 204800
    intermediate_size: int = 24576
    num_hidden_layers: int = 72
    max_position_embeddings: int = 1048576
    final_logit_softcapping: float = 30.0
    q_lora_rank: int | None = None
    qk_nope_head_dim: int = 64
    v_head_dim: int = 128
    n_routed_experts: int = 128
    num_experts_per_tok: int = 4
    moe_intermediate_size: int = 6144
    first_k_dense_replace: int = 1
    routed_scaling_factor: float = 1.0
    scoring_func: str = "softmax"
    topk_method: str = "greedy"
    no_rope_layers: list[int] | None = None
    no_rope_layer_interval: int = 4
    kv_source_layers: list[int] | None = None

    @property
    def rotates(self) -> list[bool]:
        """Despite its name, `no_rope_layers` marks the layers that have RoPE."""
        self.require_positive("no_rope_layer_interval")
        usual = [(number + 1) % self.no_rope_layer_interval for number in range(self.num_hidden_layers)]
        if len(flags := self.no_rope_layers or usual) != self.num_hidden_layers:
            raise invalid("no_rope_layers must have a flag for each layer")
        return [bool(flag) for flag in flags]

    @property
    def kv_sources(self) -> list[int]:
        """For each layer, the one whose cache it reads. transformers keeps one to share with RoPE, and one without."""
        if len(sources := self.kv_source_layers or [*range(self.num_hidden_layers)]) != self.num_hidden_layers:
            raise invalid("kv_source_layers must have a number for each layer")
        shared: dict[bool, int] = {}
        for number, (source, rotates) in enumerate(zip(sources, self.rotates, strict=True)):
            if source not in (number, shared.get(rotates)):
                cause = f"kv_source_layers gives layer {number} the cache of layer {source}"
                raise unsupported(cause, "it can only be the last shared one that agrees with it in having RoPE")
            if number in sources[number + 1 :] and source == number:
                shared[rotates] = number
        return sources


def metadata(c: MistralLarge4Config) -> Metadata:
    c.require_positive("qk_nope_head_dim")
    c.require_at_most("qk_rope_head_dim", c.index_head_dim)
    c.rope.require(mscale_all_dim=(None, 0))
    return {
        **decoder.rope_metadata(c),
        **deepseek.latent_metadata(c),
        **experts.group_metadata(c),
        "attention.layer_norm_epsilon": deepseek_v32.INDEXER_NORM_EPS,
        "attention.indexer.types": np.array(c.indexes),
        "attention.rope_pattern": np.array(c.rotates),
        "attention.kv_source_map": np.array(c.kv_sources, np.uint32),
    }


def softmax_scaling(target: str, heads: int) -> Rule:
    parts = Weight("scale", "weight", (heads,)), Weight("bias", "bias", (heads,))
    return Group("softmax_scaling.", f"{target}.", parts)


def attention(c: MistralLarge4Config, *, rotates: bool, caches: bool) -> Iterator[Rule]:
    whole, rotated = c.qk_nope_head_dim + c.qk_rope_head_dim, c.qk_rope_head_dim * rotates
    yield decoder.linear("q_proj", "attn_q", (c.num_attention_heads * whole, c.hidden_size))
    yield softmax_scaling("attn_ssmax", c.num_attention_heads)
    if caches:
        yield from deepseek.into_latent(c, rotated)
    yield from deepseek.out_of_latent(c, whole - rotated)


def rules(c: MistralLarge4Config) -> Iterator[Rule]:
    extras = decoder.layer_norm("q_input_norm", "q_norm", c.hidden_size), softmax_scaling("ssmax", c.index_n_heads)
    indexer = deepseek_v32.indexer(c), Group("self_attn.indexer.", "indexer.", extras)
    yield Drop(TOWER, decoder.TEXT_ONLY, warns=True)
    yield Drop(r"^mtp_\w+", "the draft layers of this architecture are not converted", warns=True)
    yield from decoder.text_model()
    yield from (Rename(*names) for names in RENAMED.items())
    yield from decoder.embeddings_and_head(c, always_head=True)
    yield Weight("model.rotary_emb.alpha", "rope_freqs.weight", (c.qk_rope_head_dim // 2,), [Scale(-1), Exp()])
    for number, (rotates, source, indexes) in enumerate(zip(c.rotates, c.kv_sources, c.indexes, strict=True)):
        own = Group("self_attn.", "", attention(c, rotates=rotates, caches=source == number))
        feed_forward = experts.grouped(c, number, biased=False)
        yield decoder.layer(number, *decoder.pre_norms(c), own, *(indexer if indexes else ()), *feed_forward)


FAMILIES = [
    Family(
        name="Mistral Large 4",
        architectures=(
            *("mistral_large4_text", "MistralLarge4ForConditionalGeneration"),
            *("MistralLarge4Model", "mistral_large4"),
        ),
        target="mistral-large4",
        config=MistralLarge4Config,
        keys=deepseek_v32.KEYS | {"final_logit_softcapping": "final_logit_softcapping"},
        metadata=metadata,
        rules=rules,
    )
]
