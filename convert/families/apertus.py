"""Apertus: an MLP with no gate, whose xIELU activation has four learned numbers in each layer."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from itertools import product

import numpy as np

from ...formats.metadata import Metadata
from ...formats.tensors import Tensor
from ..family import Family, classes
from ..mapping import decoder, rope
from ..mapping.rules import FOR_KEY, Named, Pool, Rule, Weight

NORMS = {"attention_layernorm": "attn_norm", "feedforward_layernorm": "ffn_norm"}
XIELU = "alpha_n", "alpha_p", "beta", "eps"


@dataclass(frozen=True, kw_only=True)
class ApertusConfig(decoder.DecoderConfig):
    FIXED = decoder.DecoderConfig.FIXED | {"hidden_act": "xielu"}
    ASSUMED = {"qk_norm": True, "post_norm": False}
    ROPE_TYPES = rope.WITH_FREQUENCY_FACTORS
    DEFAULT_ROPE = {"rope_type": "llama3", "factor": 8.0, "original_max_position_embeddings": 8192}

    vocab_size: int = 131072
    intermediate_size: int = 14336
    hidden_act: str = "xielu"
    max_position_embeddings: int = 65536
    rms_norm_eps: float = 1e-5
    rope_theta: float = 12e6


class HeldInKey(Weight):
    """A weight that the file does not have as a tensor, and so cannot give back."""

    def backward(self, target: Pool) -> Named:
        yield from ()


def rules(c: ApertusConfig) -> Iterator[Rule]:
    yield from decoder.embeddings_and_head(c, always_head=True)
    yield from decoder.layers(
        c,
        *decoder.norms(NORMS, c.hidden_size),
        *decoder.attention(c),
        *decoder.head_norms(c),
        decoder.linear("mlp.up_proj", "ffn_up", (c.intermediate_size, c.hidden_size)),
        decoder.linear("mlp.down_proj", "ffn_down", (c.hidden_size, c.intermediate_size)),
    )
    for number, key in product(range(c.num_hidden_layers), XIELU):
        yield HeldInKey(f"model.layers.{number}.mlp.act_fn.{key}", f"{FOR_KEY}{number}.{key}", (1,))


def xielu_keys(c: ApertusConfig, tensors: Mapping[str, Tensor]) -> Metadata:
    by_layer = {key: [tensors[f"{FOR_KEY}{n}.{key}"].numpy() for n in range(c.num_hidden_layers)] for key in XIELU}
    return {f"xielu.{key}": np.concatenate(values, dtype=np.float32) for key, values in by_layer.items()}


FAMILIES = [
    Family(
        name="Apertus",
        architectures=classes("apertus", "Apertus"),
        target="apertus",
        config=ApertusConfig,
        keys=decoder.KEYS,
        metadata=decoder.rope_metadata,
        rules=rules,
        tensor_metadata=xielu_keys,
    )
]
