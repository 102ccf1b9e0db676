"""Whisper, from transformers' layout to whisper.cpp's."""

import re
from collections.abc import Iterator
from dataclasses import dataclass

from ....formats import whisper_cpp
from ....formats.checkpoint import Checkpoint
from ....formats.metadata import Metadata
from ....formats.model import Model
from ....quant.errors import FormatError, OptionError
from ...family import TokenizerChoice
from ...mapping.config import Config
from ...mapping.rules import Drop, Rename, Rule, Weight, apply_rules
from ...mapping.steps import Reshape
from ...vocabulary.settings import read_object
from .audio import check_features, mel_filters
from .tokens import read_tokens


@dataclass(frozen=True, kw_only=True)
class WhisperConfig(Config):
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


def rules(metadata: Metadata) -> Iterator[Rule]:
    yield Rename(r"^(?=(en|de)coder\.)", "model.")
    yield Drop(r"^proj_out\.weight$", "tied to the token embedding")
    for target, shape in whisper_cpp.shapes(metadata).items():
        source = f"model.{target}"
        for pattern, replacement in NAMES.items():
            source = re.sub(pattern, replacement, source)
        yield Weight(source, target, shape[:1] if target.endswith(".bias") else shape, [Reshape(shape)])


@dataclass(frozen=True)
class Whisper:
    name: str = "Whisper"
    architectures: tuple[str, ...] = ("whisper", "WhisperForConditionalGeneration", "WhisperModel")
    format: str = "whisper.cpp"

    def convert(self, checkpoint: Checkpoint, tokenizer: TokenizerChoice) -> Model:
        if tokenizer.pre:
            raise OptionError("--pre-tokenizer: whisper.cpp uses none; leave it out")
        c = WhisperConfig.read(checkpoint.config)
        c.require_positive(*SIZES)
        c.require(activation_function="gelu", scale_embedding=False, tie_word_embeddings=True)
        c.require(encoder_ffn_dim=4 * c.d_model, decoder_ffn_dim=4 * c.d_model)
        check_features(read_object(checkpoint.folder / "preprocessor_config.json"))
        sizes = {key: getattr(c, name) for key, name in zip(whisper_cpp.SIZE_KEYS, SIZES, strict=True)}
        metadata: Metadata = {"general.architecture": "whisper", **sizes}
        if flaw := whisper_cpp.flaw_in_sizes(metadata):
            raise FormatError(f"config.json: whisper.cpp cannot run this model: {flaw}")
        metadata[whisper_cpp.TOKENS] = read_tokens(tokenizer.path or checkpoint.folder, c.vocab_size)
        tensors = apply_rules(rules(metadata), checkpoint.tensors)
        metadata[whisper_cpp.FILTERS] = mel_filters(c.num_mel_bins).ravel()
        return Model(self.format, metadata, tensors, checkpoint.sources)


FAMILIES = [Whisper()]
