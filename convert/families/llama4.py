"""Llama 4: attention in chunks, no RoPE in every fourth layer, and a shared expert beside the routed ones."""

from collections.abc import Iterator
from dataclasses import dataclass

from ...formats.metadata import Metadata
from ..family import Family, classes
from ..mapping import decoder, experts, patterns, rope
from ..mapping.header import Header, Settings
from ..mapping.rules import Either, Group, Rule, Split, Weight
from ..mapping.steps import Transpose

# llama.cpp normalizes queries and keys unless there are this many experts.
EXPERTS_OF_MAVERICK = 128


@dataclass(frozen=True, kw_only=True)
class Llama4Config(decoder.DecoderConfig):
    FIXED = decoder.DecoderConfig.FIXED | {
        "attention_bias": False,
        "no_rope_layer_interval": 4,
        "attention_chunk_size": 8192,
        "attn_temperature_tuning": (True, 4),  # the first configs have a number
        "floor_scale": 8192,
        "attn_scale": 0.1,
    }
    HARMLESS = ("for_llm_compressor",)
    ROPE_TYPES = (*rope.BASIC_TYPES, "llama3")

    vocab_size: int = 202048
    hidden_size: int = 5120
    intermediate_size: int = 8192
    intermediate_size_mlp: int = 16384
    num_hidden_layers: int = 48
    num_attention_heads: int = 40
    num_key_value_heads: int | None = 8
    head_dim: int | None = 128
    max_position_embeddings: int = 131072
    rms_norm_eps: float = 1e-5
    rope_theta: float = 500000.0
    use_qk_norm: bool = True
    num_local_experts: int = 16
    num_experts_per_tok: int = 1
    interleave_moe_layer_step: int = 1
    moe_layers: list[int] | None = None
    no_rope_layers: list[int] | None = None
    no_rope_layer_interval: int = 4
    layer_types: list[str] | None = None
    attention_chunk_size: int | None = 8192
    attn_temperature_tuning: bool | int = True
    floor_scale: int = 8192
    attn_scale: float = 0.1

    @property
    def layers_with_experts(self) -> list[int]:
        return list(range(self.interleave_moe_layer_step - 1, self.num_hidden_layers, self.interleave_moe_layer_step))


KEYS = {
    **decoder.KEYS,
    **experts.LOCAL_KEYS,
    "feed_forward_length": "intermediate_size_mlp",
    "interleave_moe_layer_step": "interleave_moe_layer_step",
}


def metadata(c: Llama4Config) -> Metadata:
    kinds = patterns.every(4, c.num_hidden_layers, "chunked_attention")
    c.require(
        use_qk_norm=c.num_local_experts != EXPERTS_OF_MAVERICK,
        moe_layers=(None, c.layers_with_experts),
        no_rope_layers=(None, [], [int(kind != patterns.FULL) for kind in kinds]),
        layer_types=(None, kinds),
    )
    return decoder.rope_metadata(c)


def routed(c: Llama4Config) -> Iterator[Rule]:
    """Stacked experts are stored transposed. Quantized checkpoints have them one by one."""
    count, hidden, width = c.num_local_experts, c.hidden_size, c.intermediate_size
    halves = {"ffn_gate_exps.weight": width, "ffn_up_exps.weight": width}
    stacked = (
        Split("gate_up_proj", halves, (count, hidden, 2 * width), steps=[Transpose()]),
        Weight("down_proj", "ffn_down_exps.weight", (count, width, hidden), [Transpose()]),
    )
    yield experts.router("router", count, hidden)
    yield Either(Group("experts.", "", stacked), experts.weights("experts", count, hidden, width))
    yield from decoder.mlp("shared_expert", hidden, width, suffix="_shexp")


def rules(c: Llama4Config) -> Iterator[Rule]:
    sparse = [Group("feed_forward.", "", routed(c))]
    dense = [*decoder.mlp("feed_forward", c.hidden_size, c.intermediate_size_mlp)]
    yield from decoder.embeddings_and_head(c)
    for number in range(c.num_hidden_layers):
        feed_forward = sparse if number in c.layers_with_experts else dense
        yield decoder.layer(number, *decoder.pre_norms(c), *decoder.attention(c), *feed_forward)


def restore(file: Header) -> Settings:
    return decoder.restore_with_built_in_nope(file) | {"use_qk_norm": file.count("expert_count") != EXPERTS_OF_MAVERICK}


FAMILIES = [
    Family(
        name="Llama 4",
        architectures=classes("llama4_text", "Llama4", "Llama4TextModel", "Llama4ForConditionalGeneration"),
        target="llama4",
        config=Llama4Config,
        keys=KEYS,
        metadata=metadata,
        rules=rules,
        restore=restore,
    )
]
