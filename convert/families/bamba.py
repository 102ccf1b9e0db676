"""Bamba: Mamba-2 layers, and a few of attention with RoPE on half of each head. llama.cpp runs it as Granite 4."""

from collections.abc import Iterator
from dataclasses import dataclass

from ...formats.metadata import Metadata
from ..family import Family, classes
from ..mapping import decoder, mrope, patterns, ssm
from ..mapping.header import Header, Settings
from ..mapping.rules import Group, Rename, Rule
from ..mapping.steps import Inverse
from . import granite

NORMS = {"input_layernorm": "attn_norm", "pre_ff_layernorm": "ffn_norm"}


@dataclass(frozen=True, kw_only=True)
class BambaConfig(ssm.HybridConfig):
    FIXED = {name: value for name, value in ssm.HybridConfig.FIXED.items() if name != "rotary_fraction"} | {
        "mamba_expand": 2,
        "partial_rotary_factor": 0.5,  # transformers takes any other only from `rope_parameters`
    }
    HARMLESS = ("attn_rotary_emb|use_mamba_kernels",)

    vocab_size: int = 128000
    intermediate_size: int = 14336
    num_key_value_heads: int | None = 8
    max_position_embeddings: int = 262144
    rms_norm_eps: float = 1e-5
    partial_rotary_factor: float = 0.5
    mlp_bias: bool = False
    attn_layer_indices: list[int] | None = None

    @property
    def kinds(self) -> list[str]:
        full = self.attn_layer_indices or ()
        return [patterns.FULL if number in full else patterns.LINEAR for number in range(self.num_hidden_layers)]


def metadata(c: BambaConfig) -> Metadata:
    # For this architecture, llama.cpp reads the last key as whether there is RoPE at all.
    keys = decoder.rope_metadata(c) | c.mixer.metadata() | ssm.kv_heads_by_layer(c, c.kinds)
    return keys | {"rope.scaling.finetuned": True}


def rules(c: BambaConfig) -> Iterator[Rule]:
    hidden, to_pairs = c.hidden_size, Inverse(mrope.PairsToHalves(c.head_size, c.rope.dimensions(c.head_size)))
    common = *decoder.norms(NORMS, hidden), *decoder.mlp("feed_forward", hidden, c.intermediate_size, bias=c.mlp_bias)
    yield Rename(r"^(?=final_layernorm\.)", "model.")
    yield from decoder.embeddings_and_head(c, final_norm=decoder.norm("model.final_layernorm", "output_norm", hidden))
    for number, kind in enumerate(c.kinds):
        attends = kind == patterns.FULL
        mixer = decoder.attention(c, rope_steps=[to_pairs]) if attends else [Group("mamba.", "", c.mixer.rules())]
        yield decoder.layer(number, *common, *mixer)


def is_bamba(file: Header) -> bool:
    """Granite 4 rotates all of each head, or none."""
    size = file.count("attention.key_length")
    return granite.has_rope(file) and 2 * file.count("rope.dimension_count", size) == size


def restore(file: Header) -> Settings:
    attending = [number for number, kind in enumerate(ssm.restore_kinds(file)) if kind == patterns.FULL]
    return ssm.restore_hybrid(file) | {"attn_layer_indices": attending, "mlp_bias": file.has("ffn_up.bias")}


FAMILIES = [
    Family(
        name="Bamba",
        architectures=classes("bamba", "Bamba"),
        target="granitehybrid",
        config=BambaConfig,
        keys=decoder.KEYS,
        metadata=metadata,
        rules=rules,
        restore=restore,
        recognises=is_bamba,
    )
]
