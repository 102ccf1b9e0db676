"""SigLIP's vision tower, on which many projectors are built."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass

from ...formats.metadata import Metadata
from .decoder import layer_norm, linear
from .rules import Drop, Group, Rename, Rule, Weight
from .towers import ACTIVATIONS, TowerConfig

_ATTENTION = {"q_proj": "attn_q", "k_proj": "attn_k", "v_proj": "attn_v", "out_proj": "attn_out"}


@dataclass(frozen=True, kw_only=True)
class SiglipConfig(TowerConfig):
    FIXED = {"model_type": "siglip_vision_model", "hidden_act": tuple(ACTIVATIONS), "num_channels": 3}

    model_type: str = "siglip_vision_model"
    hidden_size: int = 768
    intermediate_size: int = 3072
    num_hidden_layers: int = 12
    num_attention_heads: int = 12
    num_channels: int = 3
    image_size: int = 224
    patch_size: int = 16
    hidden_act: str = "gelu_pytorch_tanh"
    layer_norm_eps: float = 1e-6

    def __post_init__(self) -> None:
        self.require_positive("patch_size")
        self.require_at_most("patch_size", self.image_size)

    @property
    def patches_per_side(self) -> int:
        return self.image_size // self.patch_size


KEYS = {
    "vision.block_count": "num_hidden_layers",
    "vision.embedding_length": "hidden_size",
    "vision.feed_forward_length": "intermediate_size",
    "vision.attention.head_count": "num_attention_heads",
    "vision.attention.layer_norm_epsilon": "layer_norm_eps",
    "vision.image_size": "image_size",
    "vision.patch_size": "patch_size",
    "vision.projection_dim": "text_hidden_size",
}


def metadata(c: SiglipConfig) -> Metadata:
    return ACTIVATIONS[c.hidden_act]


def attention(c: SiglipConfig) -> Iterator[Rule]:
    """With the norm before it."""
    hidden = c.hidden_size
    yield layer_norm("layer_norm1", "ln1", hidden)
    for source, target in _ATTENTION.items():
        yield linear(f"self_attn.{source}", target, (hidden, hidden), bias=True)


def layer(c: SiglipConfig, up: str, down: str) -> Iterator[Rule]:
    hidden, width = c.hidden_size, c.intermediate_size
    yield from attention(c)
    yield layer_norm("layer_norm2", "ln2", hidden)
    yield linear("mlp.fc1", up, (width, hidden), bias=True)
    yield linear("mlp.fc2", down, (hidden, width), bias=True)


def embeddings(c: SiglipConfig) -> Iterator[Rule]:
    hidden = c.hidden_size
    yield Weight("embeddings.patch_embedding.weight", "patch_embd.weight", (hidden, 3, c.patch_size, c.patch_size))
    yield Weight("embeddings.patch_embedding.bias", "patch_embd.bias", (hidden,))
    yield linear("embeddings.position_embedding", "position_embd", (c.patches_per_side**2, hidden))


def rules(
    c: SiglipConfig,
    module: str,
    *,
    swaps_square_mlp: bool = False,
    stem: Iterable[Rule] | None = None,
    depth: int | None = None,
) -> Iterator[Rule]:
    """`swaps_square_mlp` is for the projector types whose first GGUF files had `ffn_up` and `ffn_down` swapped.

    llama.cpp tells those files by their shapes, so it also swaps the matrices of an MLP as wide as the tower.
    CLIP and SigLIP 2 differ only in their `stem`, which replaces `embeddings`.
    With `depth`, the tower ends at the hidden state after so many layers, which has had no final norm.
    """
    c.require_multiple("hidden_size", c.num_attention_heads)
    is_swapped = swaps_square_mlp and c.intermediate_size == c.hidden_size
    block = tuple(layer(c, "ffn_down", "ffn_up") if is_swapped else layer(c, "ffn_up", "ffn_down"))
    layers = (Group(f"encoder.layers.{n}.", f"blk.{n}.", block) for n in range(depth or c.num_hidden_layers))
    yield Rename(rf"^{module}\.vision_model\.", f"{module}.")  # as transformers 4 nested it
    yield Drop(rf"^{module}\.head\.", "pools for SigLIP's own training, and no projector reads it")
    yield Drop(rf"^{module}\.embeddings\.position_ids$", "follows from the config")
    yield Group(f"{module}.", "v.", (*(stem or embeddings(c)), *layers))
    if depth:
        yield Drop(rf"^{module}\.(encoder\.layers|post_layernorm)\.", "comes after the layer that is projected")
    else:
        yield layer_norm(f"{module}.post_layernorm", "v.post_ln", c.hidden_size)
