"""T5, Flan-T5, mT5 and UMT5: whole, or the encoder alone, as image and video pipelines use it."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import ClassVar

from ...formats.metadata import Metadata
from ..family import Family
from ..mapping import decoder, encoder
from ..mapping.config import TextConfig, unsupported
from ..mapping.header import Header, Settings
from ..mapping.rules import Drop, Group, Rename, Rule, Weight
from ..mapping.steps import Scale

# Whether the MLP is gated, and its activation. llama.cpp has no others.
ACTIVATIONS = {(False, "relu"), (True, "gelu_new"), (True, "gelu_pytorch_tanh"), (True, "gelu")}


@dataclass(frozen=True, kw_only=True)
class T5Config(TextConfig):
    ALIASES = {
        "d_model": ("hidden_size",),
        "d_kv": ("head_dim",),
        "num_heads": ("num_attention_heads",),
        "num_layers": ("num_hidden_layers",),
    }
    FIXED = {"relative_attention_max_distance": 128}
    ASSUMED = {"is_encoder_decoder": (True, False), "scalable_attention": True}
    POSITIONS_IN_EVERY_LAYER: ClassVar[bool] = False
    MAY_SCALE_OUTPUTS: ClassVar[bool] = True

    architectures: list[str] | None = None
    vocab_size: int = 32128
    d_model: int = 512
    d_kv: int = 64
    d_ff: int = 2048
    num_layers: int = 6
    num_decoder_layers: int | None = None
    num_heads: int = 8
    n_positions: int = 512
    relative_attention_num_buckets: int = 32
    relative_attention_max_distance: int = 128
    layer_norm_epsilon: float = 1e-6
    feed_forward_proj: str = "relu"
    is_gated_act: bool | None = None
    dense_act_fn: str | None = None
    tie_word_embeddings: bool = True
    scale_decoder_outputs: bool | None = None
    decoder_start_token_id: int = 0

    @property
    def is_gated(self) -> bool:
        gated = self.feed_forward_proj.startswith("gated-") if self.is_gated_act is None else self.is_gated_act
        activation = self.dense_act_fn or self.feed_forward_proj.removeprefix("gated-")
        if (gated, activation) not in ACTIVATIONS:
            cause = f"feed_forward_proj comes to {'gated-' * gated + activation!r:.60}"
            raise unsupported(cause, "for this architecture the runtime has only 'relu' or 'gated-gelu'")
        return gated

    @property
    def decoder_layers(self) -> int:
        return self.num_decoder_layers or self.num_layers

    @property
    def scales_outputs(self) -> bool:
        """transformers 5 saves every T5 as tied, and then states this apart."""
        stated = self.scale_decoder_outputs
        return self.MAY_SCALE_OUTPUTS and (self.tie_word_embeddings if stated is None else stated)

    @property
    def lacks_head(self) -> bool:
        return not self.tie_word_embeddings and any(name.endswith("T5Model") for name in self.architectures or ())


@dataclass(frozen=True, kw_only=True)
class MT5Config(T5Config):
    MAY_SCALE_OUTPUTS = False

    vocab_size: int = 250112
    d_ff: int = 1024
    num_layers: int = 8
    num_heads: int = 6
    feed_forward_proj: str = "gated-gelu"


@dataclass(frozen=True, kw_only=True)
class UMT5Config(MT5Config):
    POSITIONS_IN_EVERY_LAYER = True
    MAY_SCALE_OUTPUTS = True


KEYS = {
    "vocab_size": "vocab_size",
    "block_count": "num_layers",
    "context_length": "n_positions",
    "embedding_length": "d_model",
    "feed_forward_length": "d_ff",
    "attention.head_count": "num_heads",
    "attention.key_length": "d_kv",
    "attention.value_length": "d_kv",
    "attention.layer_norm_rms_epsilon": "layer_norm_epsilon",
    "attention.relative_buckets_count": "relative_attention_num_buckets",
}


def metadata(c: T5Config) -> Metadata:
    c.require_at_most("decoder_start_token_id", c.vocab_size - 1)
    return {"decoder_block_count": c.decoder_layers, "decoder_start_token_id": c.decoder_start_token_id}


def attention(c: T5Config, module: str, target: str) -> list[Rule]:
    inner = c.num_heads * c.d_kv
    return [
        decoder.norm("layer_norm", f"{target}_norm", c.d_model),
        *(decoder.linear(f"{module}.{name}", f"{target}_{name}", (inner, c.d_model)) for name in "qkv"),
        decoder.linear(f"{module}.o", f"{target}_o", (c.d_model, inner)),
    ]


def mlp(c: T5Config) -> list[Rule]:
    inputs = {"wi_0": "ffn_gate", "wi_1": "ffn_up"} if c.is_gated else {"wi": "ffn_up"}
    return [
        decoder.norm("layer_norm", "ffn_norm", c.d_model),
        *(decoder.linear(f"DenseReluDense.{name}", target, (c.d_ff, c.d_model)) for name, target in inputs.items()),
        decoder.linear("DenseReluDense.wo", "ffn_down", (c.d_model, c.d_ff)),
    ]


def blocks(c: T5Config, stack: str, count: int, *after_attention: list[Rule]) -> Iterator[Rule]:
    """transformers numbers the parts of a block."""
    buckets = c.relative_attention_num_buckets, c.num_heads
    positions = decoder.linear("SelfAttention.relative_attention_bias", "attn_rel_b", buckets)
    for number in range(count):
        first = attention(c, "SelfAttention", "attn") + [positions] * (number == 0 or c.POSITIONS_IN_EVERY_LAYER)
        for index, part in enumerate((first, *after_attention)):
            yield Group(f"{stack}.block.{number}.layer.{index}.", f"{stack[:3]}.blk.{number}.", part)


def encoder_rules(c: T5Config) -> Iterator[Rule]:
    copies = r"^(en|de)coder\.embed_tokens\.weight$"
    yield Rename(copies, "shared.weight")
    yield Drop(copies, "is tied to the shared embeddings")
    yield Weight("shared.weight", "token_embd.weight", (c.vocab_size, c.d_model))
    yield from blocks(c, "encoder", c.num_layers, mlp(c))
    yield decoder.norm("encoder.final_layer_norm", "enc.output_norm", c.d_model)


def rules(c: T5Config) -> Iterator[Rule]:
    if c.decoder_layers > c.num_layers:
        raise unsupported("num_decoder_layers exceeds num_layers", "llama.cpp sizes its KV cache by the encoder")
    yield Drop(r"\.EncDecAttention\.relative_attention_bias\.", "was never used")
    yield from encoder_rules(c)
    yield from blocks(c, "decoder", c.decoder_layers, attention(c, "EncDecAttention", "cross_attn"), mlp(c))
    # llama.cpp has no key for the scale.
    steps = [Scale(c.d_model**-0.5)] if c.scales_outputs else []
    yield decoder.norm("decoder.final_layer_norm", "dec.output_norm", c.d_model, steps)
    is_optional = c.tie_word_embeddings or c.lacks_head
    yield Weight("lm_head.weight", "output.weight", (c.vocab_size, c.d_model), optional=is_optional)


def restore_encoder(file: Header) -> Settings:
    file.unread.discard("attention.causal")
    return {"feed_forward_proj": "gated-gelu" if "enc.blk.0.ffn_gate.weight" in file.tensors else "relu"}


def restore(file: Header) -> Settings:
    return restore_encoder(file) | {
        "tie_word_embeddings": "output.weight" not in file.tensors,
        "num_decoder_layers": file.count("decoder_block_count", file.layers),
        "decoder_start_token_id": file.count("decoder_start_token_id", 0),
    }


def whole(name: str, config: type[T5Config], *others: str) -> Family[T5Config]:
    stem = name.upper()
    return Family(
        name=name,
        architectures=(name.lower(), f"{stem}ForConditionalGeneration", f"{stem}Model", *others),
        target="t5",
        config=config,
        keys=KEYS,
        metadata=metadata,
        rules=rules,
        restore=None if config is MT5Config else restore,  # a T5 computes the same
        recognises=lambda file: ("enc.blk.1.attn_rel_b.weight" in file.tensors) == config.POSITIONS_IN_EVERY_LAYER,
    )


def encoder_of(family: Family[T5Config], *classes: str) -> Family[T5Config]:
    unused = Drop(r"^(decoder|lm_head)\.", "only the encoder is converted", warns=True)
    return replace(
        family,
        name=f"{family.name} encoder",
        architectures=(family.architectures[0], *classes),
        target="t5encoder",
        metadata=lambda _: encoder.BIDIRECTIONAL,
        rules=lambda c: (unused, *encoder_rules(c)),
        restore=restore_encoder,
    )


T5, UMT5 = whole("T5", T5Config, "T5WithLMHeadModel"), whole("UMT5", UMT5Config)
FAMILIES = [
    *(T5, whole("mT5", MT5Config), UMT5),
    encoder_of(T5, "T5EncoderModel", "MT5EncoderModel"),
    encoder_of(UMT5, "UMT5EncoderModel"),
]
