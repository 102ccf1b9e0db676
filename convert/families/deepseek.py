"""DeepSeek V2 and V3: latent attention, and experts that are chosen by groups."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass, replace
from typing import Any, ClassVar, Self

from ...formats.metadata import Metadata
from ...quant.errors import warn
from ..family import Family, classes
from ..mapping import decoder, experts, mtp, rope
from ..mapping.config import unsupported
from ..mapping.header import Header, Settings
from ..mapping.rules import Either, Group, Rule, Split
from ..mapping.steps import Reshape, Transpose

# llama.cpp takes a model of these depths, or of that depth and vocabulary, for a lite one, whose queries have no rank.
LITE_DEPTHS = 26, 27
LITE_SIZES = 48, 128256
LATENT_NORM_EPS = 1e-6
# In the architectures that derive from deepseek2, llama.cpp takes YaRN's mscale to be 1.
USUAL_MSCALES = None, 0, 1


@dataclass(frozen=True, kw_only=True)
class DeepSeekConfig(experts.GroupedConfig):
    FIXED = experts.GroupedConfig.FIXED | {
        "attention_bias": False,
        "mlp_bias": False,
        "moe_layer_freq": 1,
        "rope_interleave": True,
    }
    ROPE_TYPES: ClassVar[tuple[str, ...]] = ("default", "yarn", "dynamic")

    q_lora_rank: int | None = 1536
    kv_lora_rank: int = 512
    qk_nope_head_dim: int = 128
    qk_rope_head_dim: int = 64
    v_head_dim: int = 128
    mlp_bias: bool = False
    moe_layer_freq: int = 1
    rope_interleave: bool = True
    scoring_func: str
    topk_method: str

    @property
    def head_size(self) -> int:
        """The part of a head that RoPE rotates."""
        return self.qk_rope_head_dim


@dataclass(frozen=True, kw_only=True)
class V2Config(DeepSeekConfig):
    FIXED = DeepSeekConfig.FIXED | {
        "scoring_func": "softmax",
        "topk_method": ("greedy", "group_limited_greedy"),
        "norm_topk_prob": False,
    }

    vocab_size: int = 102400
    n_routed_experts: int = 64
    n_shared_experts: int = 2
    moe_intermediate_size: int = 1407
    first_k_dense_replace: int = 0
    norm_topk_prob: bool = False
    n_group: int | None = None
    topk_group: int | None = None
    scoring_func: str = "softmax"
    topk_method: str = "greedy"


@dataclass(frozen=True, kw_only=True)
class V3Config(DeepSeekConfig):
    FIXED = DeepSeekConfig.FIXED | {"scoring_func": "sigmoid", "topk_method": "noaux_tc"}

    vocab_size: int = 129280
    hidden_size: int = 7168
    intermediate_size: int = 18432
    num_hidden_layers: int = 61
    num_attention_heads: int = 128
    num_key_value_heads: int | None = 128
    max_position_embeddings: int = 4096
    n_routed_experts: int = 256
    num_experts_per_tok: int = 8
    moe_intermediate_size: int = 2048
    first_k_dense_replace: int = 3
    routed_scaling_factor: float = 2.5
    n_group: int | None = 8
    topk_group: int | None = 4
    scoring_func: str = "sigmoid"
    topk_method: str = "noaux_tc"


@dataclass(frozen=True, kw_only=True)
class ListedLayersConfig(V3Config):
    """V3's successors list the kind of each layer's MLP, where it counts the dense ones."""

    mlp_layer_types: list[str] | None = None

    @classmethod
    def read(cls, raw: Mapping[str, Any]) -> Self:
        config = super().read(raw)
        if (kinds := config.mlp_layer_types) is None:
            return config
        return replace(config, first_k_dense_replace=experts.leading_dense(kinds, config.num_hidden_layers))


KEYS = {key: name for key, name in experts.GROUPED_KEYS.items() if name not in ("kv_heads", "head_size")} | {
    "attention.kv_lora_rank": "kv_lora_rank",
    "attention.value_length_mla": "v_head_dim",
    "rope.dimension_count": "qk_rope_head_dim",
}


def warn_of_latent_norms(c: decoder.DecoderConfig) -> None:
    if c.rms_norm_eps != LATENT_NORM_EPS:
        cause = f"llama.cpp uses it in the latent norms too, where transformers has {LATENT_NORM_EPS}"
        warn("runtime-differs", "rms_norm_eps", cause)


def metadata(c: DeepSeekConfig) -> Metadata:
    warn_of_latent_norms(c)
    groups = {} if c.topk_method == "greedy" else experts.group_metadata(c)
    if groups and c.topk_method == "group_limited_greedy":
        cause = "llama.cpp ranks groups of experts by their best two, and this model by their best one"
        warn("runtime-differs", "topk_method", f"{cause}: some choices differ")
    return rope_metadata(c) | groups | latent_metadata(c)


def latent_metadata(c: DeepSeekConfig) -> Metadata:
    return {
        "expert_gating_func": experts.SIGMOID if c.scoring_func == "sigmoid" else experts.SOFTMAX,
        "attention.q_lora_rank": c.q_lora_rank or 0,
        "attention.key_length_mla": c.qk_nope_head_dim + c.qk_rope_head_dim,
        # To the cache, latent attention is one wide head.
        "attention.head_count_kv": 1,
        "attention.key_length": c.kv_lora_rank + c.qk_rope_head_dim,
        "attention.value_length": c.kv_lora_rank,
    }


def rope_metadata(c: DeepSeekConfig) -> Metadata:
    """YaRN's magnitude goes into the scale of the whole head here, and not into the part that RoPE rotates."""
    if c.rope.magnitude != 1:
        raise unsupported("for this architecture llama.cpp's YaRN needs mscale and mscale_all_dim to be equal")
    if c.rope.rope_type == "dynamic":  # transformers would scale attention by it here too
        c.rope.require(mscale_all_dim=(None, 0))
    keys = decoder.rope_metadata(c)
    if c.rope.rope_type == "yarn" and c.rope.mscale_all_dim:
        keys.pop("rope.scaling.attn_factor", None)
        keys["rope.scaling.yarn_log_multiplier"] = 0.1 * c.rope.mscale_all_dim
    return keys


def attention(c: DeepSeekConfig) -> Iterator[Rule]:
    hidden = c.hidden_size
    queries = c.num_attention_heads * (c.qk_nope_head_dim + c.qk_rope_head_dim)
    if c.q_lora_rank:
        yield decoder.linear("q_a_proj", "attn_q_a", (c.q_lora_rank, hidden))
        yield decoder.norm("q_a_layernorm", "attn_q_a_norm", c.q_lora_rank)
        yield decoder.linear("q_b_proj", "attn_q_b", (queries, c.q_lora_rank))
    else:
        yield decoder.linear("q_proj", "attn_q", (queries, hidden))
    yield from into_latent(c, c.qk_rope_head_dim)
    yield from out_of_latent(c, c.qk_nope_head_dim)


def into_latent(c: DeepSeekConfig, rotated: int) -> Iterator[Rule]:
    yield decoder.linear("kv_a_proj_with_mqa", "attn_kv_a_mqa", (c.kv_lora_rank + rotated, c.hidden_size))
    yield decoder.norm("kv_a_layernorm", "attn_kv_a_norm", c.kv_lora_rank)


def out_of_latent(c: DeepSeekConfig, unrotated: int) -> Iterator[Rule]:
    hidden, heads, rank = c.hidden_size, c.num_attention_heads, c.kv_lora_rank
    # llama.cpp takes each query into the latent space, so it needs each head's key matrix transposed.
    parts = {"attn_k_b.weight": unrotated, "attn_v_b.weight": c.v_head_dim}
    height = sum(parts.values())
    by_head, shape = [Reshape((heads, height, rank))], (heads * height, rank)
    yield Either(
        Split("kv_b_proj.weight", parts, shape, steps=by_head, then={"attn_k_b.weight": [Transpose()]}),
        decoder.linear("kv_b_proj", "attn_kv_b", shape),  # as the first GGUF files had it
    )
    yield decoder.linear("o_proj", "attn_output", (hidden, heads * c.v_head_dim))


def block(c: DeepSeekConfig, number: int) -> Iterator[Rule]:
    yield from decoder.pre_norms(c)
    yield Group("self_attn.", "", attention(c))
    yield from experts.grouped(c, number, biased=c.topk_method == "noaux_tc")


def rules(c: DeepSeekConfig) -> Iterator[Rule]:
    c.require_positive("qk_nope_head_dim")
    depth = c.num_hidden_layers
    if depth in LITE_DEPTHS or (depth, c.vocab_size) == LITE_SIZES:
        c.require(q_lora_rank=None)
    yield from decoder.embeddings_and_head(c)
    for number in range(depth):
        yield decoder.layer(number, *block(c, number))
    if c.q_lora_rank:
        yield mtp.OnRequest(mtp.last_layer(c, block(c, depth)))
    yield mtp.drop_last_layer(c, mtp.NOT_REQUESTED if c.q_lora_rank else "llama.cpp's MTP layer needs a q_lora_rank")


def is_v3(file: Header) -> bool:
    return file.has("exp_probs_b.bias")


def is_glm_flash(file: Header) -> bool:
    """llama.cpp knows GLM-4.7-Flash by its sizes, since its first files name no gating function."""
    return file.layers in (47, 48) and file.height("token_embd.weight") == 154880


def restore(file: Header) -> Settings:
    unstated = experts.SOFTMAX if file.architecture == "deepseek2" and not is_glm_flash(file) else None
    experts.require_gating(file, experts.SIGMOID if is_v3(file) else experts.SOFTMAX, unstated)
    settings = restore_attention(file) | experts.restore_groups(file)
    if not is_v3(file) and settings["n_group"] > 1:
        settings["topk_method"] = "group_limited_greedy"
    return settings


def restore_attention(file: Header) -> Settings:
    rotated = file.count("rope.dimension_count")
    # The first files have the sizes of whole heads under the plain keys.
    key, value = (
        file.count(f"attention.{n}_length_mla", file.count(f"attention.{n}_length")) for n in ("key", "value")
    )
    file.unread.discard("attention.head_count_kv")
    settings = {
        **rope.restore(file, rotated),
        "tie_word_embeddings": "output.weight" not in file.tensors,
        "num_key_value_heads": file.count("attention.head_count"),
        "q_lora_rank": file.count("attention.q_lora_rank", 0) or None,
        "qk_nope_head_dim": key - rotated,
        "v_head_dim": value,
        "num_nextn_predict_layers": file.count("nextn_predict_layers", 0),
    }
    scaling = settings["rope_scaling"]
    if weight := round(10 * file.real("rope.scaling.yarn_log_multiplier", 0.0), 6):
        scaling |= {"mscale": weight, "mscale_all_dim": weight}
    if "attention_factor" in scaling:
        scaling["attention_factor"] = round(scaling["attention_factor"], 6)
    return settings


FAMILIES = [
    Family(
        name="DeepSeek V2",
        architectures=classes("deepseek_v2", "DeepseekV2"),
        target="deepseek2",
        config=V2Config,
        keys=KEYS,
        metadata=metadata,
        rules=rules,
        tensor_metadata=mtp.layer_counts,
        restore=restore,
        recognises=lambda file: not is_v3(file) and file.count("expert_count", 0) > 0,
    ),
    Family(
        name="DeepSeek V3",
        architectures=classes("deepseek_v3", "DeepseekV3"),
        target="deepseek2",
        config=V3Config,
        keys=KEYS,
        metadata=metadata,
        rules=rules,
        tensor_metadata=mtp.layer_counts,
        restore=restore,
        recognises=is_v3,
    ),
]
