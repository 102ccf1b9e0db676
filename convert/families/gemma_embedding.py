"""EmbeddingGemma: Gemma 3 attending both ways, then two Dense modules. Its successor is built on Gemma 4."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import cached_property

from ...formats.metadata import Metadata
from ..family import Family
from ..mapping import decoder, dense, encoder, patterns
from ..mapping.header import Header, Settings
from ..mapping.rules import Rename, Rule, Weight
from . import gemma2, gemma3, gemma4


@dataclass(frozen=True, kw_only=True)
class EmbeddingGemmaConfig(gemma3.Gemma3Config, encoder.EncoderConfig):
    FIXED = gemma3.Gemma3Config.FIXED | {"use_bidirectional_attention": True}
    LAYERS_OF_27B = 0  # llama.cpp scales by the head size at every depth

    sliding_window: int = 4096
    is_causal: bool = False


def metadata(c: EmbeddingGemmaConfig) -> Metadata:
    """`sliding_window` spans both sides of a token, as llama.cpp's does."""
    c.require_positive("sliding_window_pattern")
    period = patterns.period_of(c.layer_types, c.sliding_window_pattern, c.num_hidden_layers, patterns.SLIDING)
    local_base = c.sliding_base(c.rope_local_base_freq)
    return encoder.metadata(c) | {"attention.sliding_window_pattern": period, "rope.freq_base_swa": local_base}


def restore(file: Header) -> Settings:
    dense.set_aside(file)
    return {
        **encoder.restore(file),
        **patterns.restore_window(file, 6),
        **EmbeddingGemmaConfig.restore_scalar(file),
        "use_bidirectional_attention": True,
        "rope_local_base_freq": file.real("rope.freq_base_swa", 10000.0),
    }


@dataclass(frozen=True, kw_only=True)
class EmbeddingGemma2Config(gemma4.Gemma4Config, encoder.EncoderConfig):
    FIXED = gemma4.Gemma4Config.FIXED | {"use_bidirectional_attention": (None, True), "enable_moe_block": False}
    FIXED |= {"attention_k_eq_v": False, "num_kv_shared_layers": 0}
    ROPE_TYPES = ("default",)
    DEFAULT_ROPE = {patterns.FULL: {"rope_theta": 1e6}}

    hidden_size: int = 512
    intermediate_size: int = 2048
    num_hidden_layers: int = 24
    num_attention_heads: int = 4
    num_key_value_heads: int | None = 2
    num_global_key_value_heads: int | None = 1
    max_position_embeddings: int = 262144
    hidden_size_per_layer_input: int = 512
    embedding_dim: int = 768
    is_causal: bool = False

    @cached_property
    def full(self) -> gemma4.Gemma4Config:
        if self.per_layer_config is not None:
            return super().full
        return replace(self, head_dim=self.global_head_dim, num_key_value_heads=self.num_global_key_value_heads)

    @property
    def window(self) -> int:
        """Here `sliding_window` is the reach to each side."""
        return 2 * self.sliding_window


KEYS_2 = {key: attribute for key, attribute in gemma4.KEYS.items() if attribute != "num_kv_shared_layers"}
KEYS_2 |= {"attention.sliding_window": "window", "embedding_length_out": "embedding_dim"}


def rules_2(c: EmbeddingGemma2Config) -> Iterator[Rule]:
    gemma4.check(c)
    c.require_positive("hidden_size_per_layer_input")
    c.require_at_most("sliding_window", 1 << 29)
    hidden, extra = c.hidden_size, c.hidden_size_per_layer_input
    yield Rename(r"^(?=(ple|embedding_projection)\.)", "model.")
    # The projection has the name that an output head would.
    yield from (rule for rule in decoder.embeddings_and_head(c) if getattr(rule, "target", None) != "output.weight")
    yield decoder.linear("model.embedding_projection", "output", (c.embedding_dim, hidden))
    total = extra * c.num_hidden_layers
    yield decoder.linear("model.ple.per_layer_model_projection", "per_layer_model_proj", (total, hidden))
    yield decoder.norm("model.ple.per_layer_projection_norm", "per_layer_proj_norm", extra)
    common = (
        *decoder.norms(gemma2.NORMS, hidden),
        *decoder.mlp("mlp", hidden, c.intermediate_size),
        decoder.linear("ple_block.per_layer_input_gate", "inp_gate", (extra, hidden)),
        decoder.linear("ple_block.per_layer_projection", "proj", (hidden, extra)),
        decoder.norm("ple_block.post_per_layer_input_norm", "post_norm", hidden),
        Weight("layer_scalar", "layer_output_scale.weight", (1,)),
    )
    for number in range(c.num_hidden_layers):
        yield decoder.layer(number, *common, *gemma4.attention(c, number))


def restore_2(file: Header) -> Settings:
    kinds, heads = gemma4.restore_layers(file)
    bases = {patterns.FULL: file.real("rope.freq_base"), patterns.SLIDING: file.real("rope.freq_base_swa")}
    full = {"head_dim": file.count("attention.key_length"), "num_key_value_heads": heads.get(patterns.FULL)}
    return {
        "layer_types": kinds,
        "sliding_window": file.count("attention.sliding_window") // 2,
        "num_key_value_heads": heads.get(patterns.SLIDING),
        "per_layer_config": {str(number): full for number, kind in enumerate(kinds) if kind == patterns.FULL},
        "rope_parameters": {kind: {"rope_type": "default", "rope_theta": base} for kind, base in bases.items()},
    }


FAMILIES = [
    Family(
        name="EmbeddingGemma",
        architectures=("gemma3_text", "Gemma3TextModel"),
        selected_by="use_bidirectional_attention",
        target="gemma-embedding",
        config=EmbeddingGemmaConfig,
        keys=decoder.KEYS | {"attention.sliding_window": "sliding_window"},
        metadata=metadata,
        rules=gemma3.rules,
        head=dense.head,
        head_modules=(dense.MODULE,),
        restore=restore,
        unexported="its Dense modules would be lost",
    ),
    Family(
        name="EmbeddingGemma 2",
        architectures=("embedding_gemma2_text", "EmbeddingGemma2TextModel", "EmbeddingGemma2Model"),
        target="gemma-embedding2",
        config=EmbeddingGemma2Config,
        keys=KEYS_2,
        metadata=lambda c: gemma4.metadata(c) | encoder.BIDIRECTIONAL,
        rules=rules_2,
        restore=restore_2,
    ),
]
