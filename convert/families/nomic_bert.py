"""NomicBERT: BERT with RoPE, SwiGLU and no biases."""

from collections.abc import Iterator
from dataclasses import dataclass

from ..family import Family
from ..mapping import decoder, encoder
from ..mapping.rules import Rename, Rule

MLP = {"gate_proj": "fc12", "up_proj": "fc11", "down_proj": "fc2"}


@dataclass(frozen=True, kw_only=True)
class NomicBertConfig(encoder.RotaryBertConfig):
    """Nomic's own code has GPT-2's names for the settings, and more choices than transformers and llama.cpp."""

    ALIASES = {
        "hidden_size": ("n_embd",),
        "intermediate_size": ("n_inner",),
        "num_hidden_layers": ("n_layer",),
        "num_attention_heads": ("n_head",),
        "max_position_embeddings": ("max_trained_positions",),
        "layer_norm_eps": ("layer_norm_epsilon",),
        "rope_theta": ("rotary_emb_base",),
        "partial_rotary_factor": ("rotary_emb_fraction",),
        "is_causal": ("causal",),
    }
    FIXED = encoder.RotaryBertConfig.FIXED | {
        "moe_every_n_layers": 0,
        "activation_function": "swiglu",
        "prenorm": False,
        "rotary_emb_interleaved": False,
    }
    HARMLESS = (
        *("n_positions", "pad_vocab_size_multiple", "dense_seq_output", "use_xentropy", "fused_.*", "summary_.*"),
        *("(qkv_proj|mlp_fc[12])_bias", "reorder_and_upcast_attn", "parallel_block_tied_norm"),
    )
    ASSUMED = {"scale_attn_weights": True} | dict.fromkeys(
        ("parallel_block", "use_rms_norm", "scale_attn_by_inverse_layer_idx"), False
    )

    vocab_size: int = 30528
    hidden_size: int = 768
    intermediate_size: int = 3072
    num_hidden_layers: int = 12
    num_attention_heads: int = 12
    rope_theta: float = 1000.0
    activation_function: str = "swiglu"
    moe_every_n_layers: int = 0
    prenorm: bool = False
    rotary_emb_interleaved: bool = False


def rules(c: NomicBertConfig) -> Iterator[Rule]:
    for name, published in MLP.items():
        yield Rename(rf"\.{name}\.", f".{published}.")
    mlp = decoder.mlp("mlp", c.hidden_size, c.intermediate_size, names=list(MLP.values()))
    yield from encoder.rotary_bert(c, "attn", *mlp, bias=False)


FAMILIES = [
    Family(
        name="NomicBERT",
        architectures=("nomic_bert", "NomicBertModel", "NomicBertForMaskedLM", "NomicBertForPreTraining"),
        target="nomic-bert",
        config=NomicBertConfig,
        keys=encoder.KEYS,
        metadata=encoder.metadata,
        rules=rules,
        restore=encoder.restore_rotary_bert,
    )
]
