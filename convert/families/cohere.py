"""Cohere's Command R and Aya: attention and MLP side by side, after one LayerNorm."""

from collections.abc import Iterator
from dataclasses import dataclass

from ...formats.metadata import Metadata
from ..family import Family, classes
from ..mapping import decoder
from ..mapping.config import unsupported
from ..mapping.header import Header, Settings
from ..mapping.rules import Drop, DropZeros, Rule, Weight

# llama.cpp normalizes heads from this depth on, which is that of Command R+.
LAYERS_WITH_HEAD_NORMS = 64
ZERO_BIASES = DropZeros(r"\.bias$")  # some of Cohere's checkpoints have them


@dataclass(frozen=True, kw_only=True)
class CohereConfig(decoder.DecoderConfig):
    FIXED = decoder.DecoderConfig.FIXED | {"attention_bias": False, "tie_word_embeddings": True}

    vocab_size: int = 256000
    hidden_size: int = 8192
    intermediate_size: int = 22528
    num_hidden_layers: int = 40
    num_attention_heads: int = 64
    max_position_embeddings: int = 8192
    tie_word_embeddings: bool = True
    rope_theta: float = 500000.0
    layer_norm_eps: float = 1e-5
    logit_scale: float = 0.0625
    use_qk_norm: bool = False
    model_max_length: int | None = None

    @property
    def context(self) -> int:
        """Command R's config has 8,192 positions, and states here the 131,072 that it was trained on."""
        return max(self.max_position_embeddings, self.model_max_length or 0)


KEYS = {key: name for key, name in decoder.KEYS.items() if name != "rms_norm_eps"} | {
    "attention.layer_norm_epsilon": "layer_norm_eps",
    "logit_scale": "logit_scale",
}


def metadata(c: CohereConfig) -> Metadata:
    return decoder.rope_metadata(c) | {"context_length": c.context}


def model(c: CohereConfig, *head_norms: Rule) -> Iterator[Rule]:
    c.require_heads_fill_width()
    yield from decoder.text_model()
    yield Drop(r"^lm_head\.weight$", "llama.cpp always ties it", only_with="model.embed_tokens.weight")
    yield ZERO_BIASES
    yield from decoder.embeddings_and_head(c)
    yield from decoder.layers(
        c,
        decoder.norm("input_layernorm", "attn_norm", c.hidden_size),
        *decoder.attention(c),
        *head_norms,
        *decoder.mlp("mlp", c.hidden_size, c.intermediate_size),
    )


def rules(c: CohereConfig) -> Iterator[Rule]:
    if c.use_qk_norm != (c.num_hidden_layers >= LAYERS_WITH_HEAD_NORMS):
        cause = f"use_qk_norm is {c.use_qk_norm}, with {c.num_hidden_layers} layers"
        raise unsupported(cause, f"llama.cpp has these norms from {LAYERS_WITH_HEAD_NORMS} layers on, and not below")
    heads = {"q": c.num_attention_heads, "k": c.kv_heads} if c.use_qk_norm else {}
    norms = (Weight(f"self_attn.{x}_norm.weight", f"attn_{x}_norm.weight", (n, c.head_size)) for x, n in heads.items())
    return model(c, *norms)


def restore(file: Header) -> Settings:
    return decoder.restore(file) | {"use_qk_norm": file.layers >= LAYERS_WITH_HEAD_NORMS}


FAMILIES = [
    Family(
        name="Cohere",
        architectures=classes("cohere", "Cohere"),
        target="command-r",
        config=CohereConfig,
        keys=KEYS,
        metadata=metadata,
        rules=rules,
        restore=restore,
    )
]
