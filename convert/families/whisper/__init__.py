"""Whisper, from transformers' layout to whisper.cpp's."""

import re
from collections.abc import Iterator
from dataclasses import dataclass

from ....formats import whisper_cpp
from ....formats.checkpoint import Checkpoint
from ....formats.metadata import Metadata
from ....formats.model import Model
from ....formats.slabs import same_values
from ....formats.tensors import Tensor
from ....formats.text import read_object
from ....quant.errors import FormatError, OptionError, UnsupportedError
from ...mapping.config import Config
from ...mapping.rules import Drop, Pool, Rename, Rule, Weight, apply_rules
from ...mapping.steps import Reshape
from ...source import TokenizerChoice
from .audio import check_features, mel_filters
from .tokens import read_tokens


@dataclass(frozen=True, kw_only=True)
class WhisperConfig(Config):
    HARMLESS = (
        "apply_spec_augment|mask_(time|feature)_.*",  # training
        "classifier_proj_size|use_weighted_layer_sum|median_filter_width",  # other heads, and word timestamps
        "num_hidden_layers|is_encoder_decoder|is_decoder",
    )
    ASSUMED = {"is_causal": True}

    vocab_size: int = 51865
    num_mel_bins: int = 80
    d_model: int = 384
    max_source_positions: int = 1500
    encoder_attention_heads: int = 6
    encoder_layers: int = 4
    encoder_ffn_dim: int = 1536
    max_target_positions: int = 448
    decoder_attention_heads: int = 6
    decoder_layers: int = 4
    decoder_ffn_dim: int = 1536
    activation_function: str = "gelu"
    scale_embedding: bool = False
    tie_word_embeddings: bool = True


_HEAD = "proj_out.weight"

# In the order of `whisper_cpp.SIZE_KEYS`.
SIZES = (
    "vocab_size",
    *("max_source_positions", "d_model", "encoder_attention_heads", "encoder_layers"),
    *("max_target_positions", "d_model", "decoder_attention_heads", "decoder_layers"),
    "num_mel_bins",
)

# From whisper.cpp's names, which are OpenAI's, to transformers'. Each applies in turn.
NAMES = {
    r"\.blocks\.": ".layers.",
    r"\.attn(?=[._])": ".self_attn",
    r"\.cross_attn(?=[._])": ".encoder_attn",
    r"\.(q|k|v)(?:uery|ey|alue)\.": r".\1_proj.",
    r"\.out\.": ".out_proj.",
    r"\.mlp\.0\.": ".fc1.",
    r"\.mlp\.2\.": ".fc2.",
    r"\.mlp_ln\.": ".final_layer_norm.",
    r"(?<=[._])ln(_post)?\.": "layer_norm.",
    r"\.positional_embedding": ".embed_positions.weight",
    r"\.token_embedding\.": ".embed_tokens.",
}


def rules(metadata: Metadata, *, tied: bool = True) -> Iterator[Rule]:
    yield Rename(r"^(?=(en|de)coder\.)", "model.")
    if tied:  # of two tied tensors, a checkpoint may keep either
        yield Rename(r"^proj_out\.weight$", "model.decoder.embed_tokens.weight")
    yield Drop(r"^proj_out\.weight$", "tied to the token embedding")
    for target, shape in whisper_cpp.shapes(metadata).items():
        source = f"model.{target}"
        for pattern, replacement in NAMES.items():
            source = re.sub(pattern, replacement, source)
        yield Weight(source, target, shape[:1] if target.endswith(".bias") else shape, [Reshape(shape)])


def _require_tied(checkpoint: Checkpoint, embedding: Tensor) -> None:
    """Training can untie the two whatever the config says, and transformers then loads both."""
    head = Pool(dict(checkpoint.tensors)).take(_HEAD, embedding.shape)
    if not same_values(head, embedding):
        raise UnsupportedError.of(
            "unsupported-model",
            checkpoint.repository.name,
            f"{_HEAD} differs from the token embedding, and whisper.cpp uses one matrix for both",
            "fine-tune with the two tied, or with both frozen",
        )


@dataclass(frozen=True)
class Whisper:
    name: str = "Whisper"
    architectures: tuple[str, ...] = ("whisper", "WhisperForConditionalGeneration", "WhisperModel")
    format: str = "whisper.cpp"

    def convert(self, checkpoint: Checkpoint, tokenizer: TokenizerChoice) -> Model:
        if tokenizer.pre:
            raise OptionError.of("option-not-applicable", "--pre-tokenizer", "whisper.cpp uses none", "leave it out")
        c = WhisperConfig.read(checkpoint.config)
        c.require_positive(*SIZES)
        c.require(activation_function="gelu", scale_embedding=False)
        c.require(encoder_ffn_dim=4 * c.d_model, decoder_ffn_dim=4 * c.d_model)
        c.warn_of_unknown_keys(checkpoint.config)
        check_features(read_object(checkpoint.folder / "preprocessor_config.json"))
        sizes = {key: getattr(c, name) for key, name in zip(whisper_cpp.SIZE_KEYS, SIZES, strict=True)}
        metadata: Metadata = {"general.architecture": "whisper", **sizes}
        if flaw := whisper_cpp.flaw_in_sizes(metadata):
            raise FormatError.of("unsupported-config", "config.json", f"whisper.cpp cannot run this model: {flaw}")
        metadata[whisper_cpp.TOKENS] = read_tokens(tokenizer.path or checkpoint.folder, c.vocab_size)
        tensors = apply_rules(rules(metadata, tied=c.tie_word_embeddings), checkpoint.tensors)
        if _HEAD in checkpoint.tensors or not c.tie_word_embeddings:
            _require_tied(checkpoint, tensors["decoder.token_embedding.weight"])
        metadata[whisper_cpp.FILTERS] = mel_filters(c.num_mel_bins).ravel()
        return Model(self.format, metadata, tensors, checkpoint.sources)


FAMILIES = [Whisper()]
