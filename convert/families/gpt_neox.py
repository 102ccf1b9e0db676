"""GPT-NeoX, as in Pythia, Dolly and RedPajama."""

from collections.abc import Iterator
from dataclasses import dataclass

from ..family import Family, classes
from ..mapping import classic, decoder
from ..mapping.header import Header, Settings
from ..mapping.rules import Drop, Rename, Rule


@dataclass(frozen=True, kw_only=True)
class NeoXConfig(decoder.DecoderConfig):
    ALIASES = {"rope_theta": ("rotary_emb_base",), "partial_rotary_factor": ("rotary_pct",)}
    FIXED = {"hidden_act": classic.GELU, "attention_bias": True}

    vocab_size: int = 50432
    hidden_size: int = 6144
    intermediate_size: int = 24576
    num_hidden_layers: int = 44
    num_attention_heads: int = 64
    hidden_act: str = "gelu"
    layer_norm_eps: float = 1e-5
    attention_bias: bool = True
    partial_rotary_factor: float = 0.25
    use_parallel_residual: bool = True

    @property
    def kv_heads(self) -> int:
        return self.num_attention_heads


def rules(c: NeoXConfig) -> Iterator[Rule]:
    c.require_heads_fill_width()
    hidden = c.hidden_size
    yield Rename(r"^(?=(embed_in|layers|final_layer_norm)\.)", "gpt_neox.")
    yield Drop(r"\.attention\.((masked_)?bias|rotary_emb\.inv_freq)$", "follows from the config")
    yield from classic.embeddings_and_head(
        "gpt_neox.embed_in",
        (c.vocab_size, hidden),
        tied=not c.has_own_head,
        heads=("embed_out", "lm_head"),
        always_head=True,
    )
    yield decoder.layer_norm("gpt_neox.final_layer_norm", "output_norm", hidden)
    layer = classic.megatron_layer("attention", hidden, c.num_attention_heads, c.intermediate_size)
    yield from classic.layers("gpt_neox.layers", c.num_hidden_layers, *layer)


def restore(file: Header) -> Settings:
    """transformers reads RoPE's settings only under this family's own names."""
    settings = classic.restore_partial(file)
    for name, (own,) in NeoXConfig.ALIASES.items():
        settings[own] = settings.pop(name)
    return settings


FAMILIES = [
    Family(
        name="GPT-NeoX",
        architectures=classes("gpt_neox", "GPTNeoX"),
        target="gptneox",
        config=NeoXConfig,
        keys=classic.keys("layer_norm_eps") | {"use_parallel_residual": "use_parallel_residual"},
        metadata=decoder.rope_metadata,
        rules=rules,
        restore=restore,
    )
]
