"""GPT-2: learned positions, LayerNorm, and matrices that are stored transposed."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import ClassVar

from ..family import Family
from ..mapping.config import TextConfig
from ..mapping.decoder import layer_norm
from ..mapping.rules import Drop, Group, Rename, Rule, Weight
from ..mapping.steps import Transpose


@dataclass(frozen=True, kw_only=True)
class Gpt2Config(TextConfig):
    ALIASES = {
        "n_positions": ("max_position_embeddings",),
        "n_embd": ("hidden_size",),
        "n_layer": ("num_hidden_layers",),
        "n_head": ("num_attention_heads",),
    }
    FIXED = {
        "activation_function": ("gelu_new", "gelu_pytorch_tanh", "gelu_fast", "gelu"),
        "scale_attn_weights": True,
        "scale_attn_by_inverse_layer_idx": False,
        "is_causal": True,
    }
    STATED_AS = {"width": "n_inner"}
    HARMLESS: ClassVar[tuple[str, ...]] = ("n_(ctx|special)|predict_special_tokens|summary_.*|reorder_and_upcast_attn",)

    vocab_size: int = 50257
    n_positions: int = 1024
    n_embd: int = 768
    n_layer: int = 12
    n_head: int = 12
    n_inner: int | None = None
    activation_function: str = "gelu_new"
    layer_norm_epsilon: float = 1e-5
    scale_attn_weights: bool = True
    scale_attn_by_inverse_layer_idx: bool = False
    tie_word_embeddings: bool = True
    is_causal: bool = True

    @property
    def width(self) -> int:
        return self.n_inner or 4 * self.n_embd


KEYS = {
    "vocab_size": "vocab_size",
    "block_count": "n_layer",
    "context_length": "n_positions",
    "embedding_length": "n_embd",
    "feed_forward_length": "width",
    "attention.head_count": "n_head",
    "attention.layer_norm_epsilon": "layer_norm_epsilon",
}


def conv1d(source: str, target: str, inputs: int, outputs: int) -> Rule:
    parts = Weight("weight", "weight", (inputs, outputs), [Transpose()]), Weight("bias", "bias", (outputs,))
    return Group(f"{source}.", f"{target}.", parts)


def rules(c: Gpt2Config) -> Iterator[Rule]:
    c.require_multiple("n_embd", c.n_head)
    hidden = c.n_embd
    yield Rename(r"^(?=(wte|wpe|h|ln_f)\.)", "transformer.")
    yield Drop(r"\.attn\.(masked_)?bias$", "the causal mask")
    yield Weight("transformer.wte.weight", "token_embd.weight", (c.vocab_size, hidden))
    yield Weight("transformer.wpe.weight", "position_embd.weight", (c.n_positions, hidden))
    yield layer_norm("transformer.ln_f", "output_norm", hidden)
    yield Weight("lm_head.weight", "output.weight", (c.vocab_size, hidden), optional=c.tie_word_embeddings)
    layer = (
        layer_norm("ln_1", "attn_norm", hidden),
        conv1d("attn.c_attn", "attn_qkv", hidden, 3 * hidden),
        conv1d("attn.c_proj", "attn_output", hidden, hidden),
        layer_norm("ln_2", "ffn_norm", hidden),
        conv1d("mlp.c_fc", "ffn_up", hidden, c.width),
        conv1d("mlp.c_proj", "ffn_down", c.width, hidden),
    )
    for number in range(c.n_layer):
        yield Group(f"transformer.h.{number}.", f"blk.{number}.", layer)


FAMILIES = [
    Family(
        name="GPT-2",
        architectures=("gpt2", "GPT2LMHeadModel", "GPT2Model"),
        target="gpt2",
        config=Gpt2Config,
        keys=KEYS,
        rules=rules,
        restore=lambda file: {"tie_word_embeddings": "output.weight" not in file.tensors},
    )
]
