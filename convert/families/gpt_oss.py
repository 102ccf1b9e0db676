"""gpt-oss: attention sinks, sliding windows, and biased experts that are published in MXFP4."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

from ...formats.metadata import Metadata
from ...quant.types import TensorType
from ..family import Family, classes
from ..mapping import decoder, experts, patterns
from ..mapping.header import Header, Settings
from ..mapping.mxfp4 import Packed
from ..mapping.rules import Either, Group, Rule, Split, Weight
from ..mapping.steps import Deinterleave, GroupedToTiled, Transpose

# Not one of llama.cpp's keys: it lets an export tell a model that rounds YaRN's ramp from the published ones.
TRUNCATES = "rope.scaling.yarn_truncate"


@dataclass(frozen=True, kw_only=True)
class GptOssConfig(decoder.DecoderConfig):
    ALIASES = {"num_local_experts": ("num_experts",), "num_experts_per_tok": ("experts_per_token",)}
    FIXED = {"rotary_fraction": 1, "attention_bias": True, "swiglu_alpha": 1.702, "swiglu_limit": 7}
    HARMLESS = ("initial_context_length",)  # restates YaRN's original context
    DEFAULT_ROPE = {"rope_type": "yarn", "factor": 32.0, "truncate": False, "original_max_position_embeddings": 4096}

    vocab_size: int = 201088
    hidden_size: int = 2880
    intermediate_size: int = 2880
    num_hidden_layers: int = 36
    num_attention_heads: int = 64
    num_key_value_heads: int | None = 8
    head_dim: int | None = 64
    max_position_embeddings: int = 131072
    rms_norm_eps: float = 1e-5
    attention_bias: bool = True
    rope_theta: float = 150000.0
    sliding_window: int | None = 128
    layer_types: list[str] | None = None
    num_local_experts: int = 128
    num_experts_per_tok: int = 4
    swiglu_alpha: float = 1.702
    swiglu_limit: float = 7.0
    quantization_config: dict[str, Any] | None = None


KEYS = (
    decoder.KEYS
    | experts.KEYS
    | {"expert_count": "num_local_experts", "expert_feed_forward_length": "intermediate_size"}
)


def metadata(c: GptOssConfig) -> Metadata:
    period = patterns.period_of(c.layer_types, 2, c.num_hidden_layers, patterns.SLIDING)
    keys = decoder.rope_metadata(c) | patterns.window_metadata(c.sliding_window, period)
    return keys | {TRUNCATES: True} if c.rope.rope_type == "yarn" and c.rope.truncate else keys


def routed(c: GptOssConfig) -> Iterator[Rule]:
    """Gate and up alternate row by row. Matrices of floats are stored transposed, and packed ones are not."""
    count, hidden, width = c.num_local_experts, c.hidden_size, c.intermediate_size
    halves = {"ffn_gate_exps.weight": width, "ffn_up_exps.weight": width}
    apart = Deinterleave((1, 1))
    floats = (
        Split("gate_up_proj", halves, (count, hidden, 2 * width), steps=[Transpose(), apart]),
        Weight("down_proj", "ffn_down_exps.weight", (count, width, hidden), [Transpose()]),
    )
    packed = (
        Packed(Split("gate_up_proj", halves, (count, 2 * width, hidden), steps=[apart])),
        Packed(Weight("down_proj", "ffn_down_exps.weight", (count, hidden, width))),
    )
    ways = Group("", "", floats), Group("", "", packed)
    yield Either(*reversed(ways) if c.quantization_config else ways)
    biases = dict.fromkeys(("ffn_gate_exps.bias", "ffn_up_exps.bias"), width)
    yield Split("gate_up_proj_bias", biases, (count, 2 * width), -1, [GroupedToTiled(width, 2, 1, axis=1)])
    yield Weight("down_proj_bias", "ffn_down_exps.bias", (count, hidden))


def rules(c: GptOssConfig) -> Iterator[Rule]:
    yield from decoder.embeddings_and_head(c, always_head=True)
    yield from decoder.layers(
        c,
        *decoder.norms(decoder.NORMS_BY_PLACE, c.hidden_size),
        *decoder.attention(c),
        Weight("self_attn.sinks", "attn_sinks.weight", (c.num_attention_heads,)),
        experts.router("mlp.router", c.num_local_experts, c.hidden_size, bias=True),
        Group("mlp.experts.", "", routed(c)),
    )


def restore(file: Header) -> Settings:
    settings = decoder.restore(file) | patterns.restore_window(file, 2)
    if settings["rope_scaling"]["rope_type"] == "yarn":
        settings["rope_scaling"]["truncate"] = file.get(TRUNCATES, bool, False)
    if {tensor.type for name, tensor in file.tensors.items() if name.endswith("_exps.weight")} == {TensorType.MXFP4}:
        plain = ["model.layers.*.self_attn", "model.layers.*.mlp.router", "model.embed_tokens", "lm_head"]
        settings["quantization_config"] = {"quant_method": "mxfp4", "modules_to_not_convert": plain}
    return settings


FAMILIES = [
    Family(
        name="gpt-oss",
        architectures=classes("gpt_oss", "GptOss"),
        target="gpt-oss",
        config=GptOssConfig,
        keys=KEYS,
        metadata=metadata,
        rules=rules,
        restore=restore,
    )
]
