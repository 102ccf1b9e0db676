"""Gemma 4's vision tower: a Gemma-like encoder at the image's own shape, average-pooled and projected."""

from collections.abc import Iterator
from dataclasses import dataclass

from ...mapping import decoder, siglip, towers
from ...mapping.rules import Group, Rule, Weight
from ...projector import Encoder
from .parts import clippable, image_keys

NORMS = {
    "input_layernorm": "ln1",
    "post_attention_layernorm": "attn_post_norm",
    "pre_feedforward_layernorm": "ln2",
    "post_feedforward_layernorm": "ffn_post_norm",
}


@dataclass(frozen=True, kw_only=True)
class Gemma4VisionConfig(towers.AxialConfig):
    FIXED = {"hidden_activation": towers.GELU, "rope_base": 100.0}
    HARMLESS = ("max_position_embeddings", "default_output_length", "global_head_dim")

    hidden_size: int = 768
    intermediate_size: int = 3072
    num_hidden_layers: int = 16
    num_attention_heads: int = 12
    num_key_value_heads: int = 12
    head_dim: int = 64
    hidden_activation: str = "gelu_pytorch_tanh"
    rms_norm_eps: float = 1e-6
    rope_theta: float = 100.0
    patch_size: int = 16
    pooling_kernel_size: int = 3
    position_embedding_size: int = 10240
    use_clipped_linears: bool = False
    standardize: bool = False

    @property
    def image_size(self) -> int:
        """Of one token. llama.cpp needs the key, though it takes images of any size."""
        return self.patch_size * self.pooling_kernel_size


def layer(c: Gemma4VisionConfig) -> Iterator[Rule]:
    hidden, width, is_clipped = c.hidden_size, c.intermediate_size, c.use_clipped_linears
    yield from decoder.norms(NORMS, hidden)
    yield from decoder.norms({"self_attn.q_norm": "attn_q_norm", "self_attn.k_norm": "attn_k_norm"}, c.head_dim)
    for source, target in {"q": "q", "k": "k", "v": "v", "o": "out"}.items():
        yield clippable(f"self_attn.{source}_proj", f"attn_{target}", (hidden, hidden), is_clipped)
    for part, shape in {"gate": (width, hidden), "up": (width, hidden), "down": (hidden, width)}.items():
        yield clippable(f"mlp.{part}_proj", f"ffn_{part}", shape, is_clipped)


def rules(c: Gemma4VisionConfig) -> Iterator[Rule]:
    c.require_multiple("hidden_size", 4 * c.num_attention_heads)
    c.require(num_key_value_heads=c.num_attention_heads, head_dim=c.hidden_size // c.num_attention_heads)
    hidden, patch, block = c.hidden_size, c.patch_size, tuple(layer(c))
    as_kernel = towers.channels_first(hidden, patch, (hidden, 3, patch, patch))
    positions = (2, c.position_embedding_size, hidden)
    tower = (
        Weight("patch_embedder.input_proj.weight", "patch_embd.weight", (hidden, 3 * patch**2), as_kernel),
        Weight("patch_embedder.position_embedding_table", "position_embd.weight", positions),
        *(Group(f"encoder.layers.{number}.", f"blk.{number}.", block) for number in range(c.num_hidden_layers)),
        *(Weight(name, name, (hidden,)) for name in ("std_bias", "std_scale") if c.standardize),
    )
    yield Group("vision_tower.", "v.", tower)
    yield decoder.linear("embed_vision.embedding_projection", "mm.input_projection", (c.text_hidden_size, hidden))


ENCODER = Encoder(
    modality="vision",
    target="gemma4v",
    modules=("vision_tower", "embed_vision"),
    applies=bool,
    config=Gemma4VisionConfig,
    keys=siglip.KEYS
    | {"vision.attention.layer_norm_epsilon": "rms_norm_eps", "vision.projector.scale_factor": "pooling_kernel_size"},
    metadata=lambda c: towers.ACTIVATIONS[c.hidden_activation],
    preprocessing=image_keys,
    rules=rules,
)
