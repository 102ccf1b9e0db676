"""Gemma 3n: Gemma 3 with four residual streams (AltUp), a low-rank branch (LAuReL) and per-layer embeddings."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from typing import Any, Self

from ...formats.metadata import Metadata
from ...quant.errors import warn
from ..family import Family, classes
from ..mapping import decoder, patterns
from ..mapping.config import unsupported
from ..mapping.header import Header, Settings
from ..mapping.rules import Alias, Rule, Stack, Weight
from ..mapping.steps import PadRows
from . import gemma2, gemma3

# llama.cpp has these built in.
STREAMS, LAUREL_RANK, PER_LAYER_WIDTH = 4, 64, 256
LAYERS_WITH_KV, SPARSE_LAYERS, SPARSITY = 20, 10, 0.95
NORMS = gemma2.NORMS | {
    "altup.router_norm": "altup_router_norm",
    "laurel.post_laurel_norm": "laurel_post_norm",
    "post_per_layer_input_norm": "post_norm",
}


@dataclass(frozen=True, kw_only=True)
class Gemma3nConfig(gemma3.Gemma3Config):
    FIXED = gemma3.Gemma3Config.FIXED | {
        "altup_active_idx": 0,
        "altup_correct_scale": True,
        "altup_num_inputs": STREAMS,
        "laurel_rank": LAUREL_RANK,
        "hidden_size_per_layer_input": PER_LAYER_WIDTH,
        "final_logit_softcapping": 30,
    }
    HARMLESS = ("altup_(coef_clip|lr_multiplier)",)  # for training

    vocab_size: int = 262400
    hidden_size: int = 2048
    intermediate_size: int = 16384
    num_hidden_layers: int = 35
    num_key_value_heads: int | None = 2
    max_position_embeddings: int = 32768
    sliding_window: int | None = 512
    sliding_window_pattern: int = 5
    final_logit_softcapping: float | None = 30.0
    vocab_size_per_layer_input: int = 262144
    hidden_size_per_layer_input: int = PER_LAYER_WIDTH
    altup_active_idx: int = 0
    altup_correct_scale: bool = True
    altup_num_inputs: int = STREAMS
    laurel_rank: int = LAUREL_RANK
    num_kv_shared_layers: int = 15
    activation_sparsity_pattern: list[float] | None = None

    @classmethod
    def read(cls, raw: Mapping[str, Any]) -> Self:
        if isinstance(widths := raw.get("intermediate_size"), list) and widths:
            if widths.count(widths[0]) != len(widths):
                raise unsupported("intermediate_size differs between layers", "llama.cpp needs one width for all")
            raw = {**raw, "intermediate_size": widths[0]}
        return super().read(raw)


def sparsity(depth: int) -> list[float]:
    return [SPARSITY * (number < SPARSE_LAYERS) for number in range(depth)]


def metadata(c: Gemma3nConfig) -> Metadata:
    depth = c.num_hidden_layers
    c.require(
        num_kv_shared_layers=max(depth - LAYERS_WITH_KV, 0),
        activation_sparsity_pattern=(sparsity(depth), None) if depth > SPARSE_LAYERS else sparsity(depth),
    )
    if c.num_kv_shared_layers:  # llama.cpp reuses the keys and values of two fixed layers
        c.require(sliding_window_pattern=5, layer_types=(None, patterns.every(5, depth, patterns.SLIDING)))
    cause = "llama.cpp finds the cutoff from the unbiased variance, and transformers from the biased"
    warn("runtime-differs", "activation_sparsity_pattern", f"{cause}: activations differ slightly")
    keys = gemma3.metadata(c)
    if "attention.sliding_window" not in keys:
        raise unsupported("no layer has a sliding_window", "llama.cpp needs one in this architecture")
    return keys


def block(c: Gemma3nConfig) -> Iterator[Rule]:
    hidden = c.hidden_size
    matrices = {
        "altup.correction_coefs": ("altup_correct_coef", (STREAMS, STREAMS)),
        "altup.prediction_coefs": ("altup_predict_coef", (STREAMS**2, STREAMS)),
        "altup.modality_router": ("altup_router", (STREAMS, hidden)),
        "laurel.linear_left": ("laurel_l", (LAUREL_RANK, hidden)),
        "laurel.linear_right": ("laurel_r", (hidden, LAUREL_RANK)),
        "per_layer_input_gate": ("inp_gate", (PER_LAYER_WIDTH, hidden)),
        "per_layer_projection": ("proj", (hidden, PER_LAYER_WIDTH)),
    }
    yield from (decoder.linear(source, target, shape) for source, (target, shape) in matrices.items())
    yield Weight("altup.correct_output_scale", "altup_correct_scale.weight", (hidden,))
    yield from decoder.norms(NORMS, hidden)
    yield from decoder.attention(c)
    yield from decoder.head_norms(c)
    yield from decoder.mlp("mlp", hidden, c.intermediate_size)


def rules(c: Gemma3nConfig) -> Iterator[Rule]:
    c.require_at_most("vocab_size_per_layer_input", c.vocab_size)
    hidden, total, rows = c.hidden_size, c.num_hidden_layers * PER_LAYER_WIDTH, c.vocab_size_per_layer_input
    yield from decoder.embeddings_and_head(c)
    padding = [PadRows(c.vocab_size - rows)]
    yield decoder.linear("model.embed_tokens_per_layer", "per_layer_token_embd", (rows, total), steps=padding)
    yield decoder.linear("model.per_layer_model_projection", "per_layer_model_proj", (total, hidden))
    yield decoder.norm("model.per_layer_projection_norm", "per_layer_proj_norm", PER_LAYER_WIDTH)
    for source, target in {"altup_projections": "altup_proj", "altup_unembed_projections": "altup_unembd_proj"}.items():
        yield Stack(f"model.{source}.{{}}.weight", f"{target}.weight", (STREAMS - 1, hidden, hidden))
    # llama.cpp loads these even where it never uses them, and transformers does not save them there.
    for number in range(LAYERS_WITH_KV, c.num_hidden_layers):
        for name in ("k_proj", "v_proj", "k_norm"):
            yield Alias(*(f"model.layers.{layer}.self_attn.{name}.weight" for layer in (0, number)))
    yield from decoder.layers(c, *block(c))


def restore(file: Header) -> Settings:
    """llama.cpp reads none of the keys that its converter writes for what it has built in."""
    depth = file.layers
    file.unread -= {"altup.active_idx", "altup.num_inputs", "embedding_length_per_layer_input"}
    file.unread -= {"activation_sparsity_scale", "attention.shared_kv_layers", "final_logit_softcapping"}
    return {
        **decoder.restore(file),
        **patterns.restore_listed(file, 5),
        "rope_local_base_freq": file.real("rope.freq_base_swa", 10000.0),
        "intermediate_size": file.height("ffn_up.weight"),
        "vocab_size_per_layer_input": file.height("per_layer_token_embd.weight"),
        "num_kv_shared_layers": max(depth - LAYERS_WITH_KV, 0),
        "activation_sparsity_pattern": sparsity(depth),
    }


FAMILIES = [
    Family(
        name="Gemma 3n",
        architectures=classes("gemma3n_text", "Gemma3n", "Gemma3nTextModel", "Gemma3nForConditionalGeneration"),
        target="gemma3n",
        config=Gemma3nConfig,
        keys=decoder.KEYS,
        metadata=metadata,
        rules=rules,
        restore=restore,
    )
]
