"""Qwen2 and 2.5, whose attention has biases, and Qwen3, which normalizes each head instead."""

from collections.abc import Iterator
from dataclasses import dataclass

from ...formats.metadata import Metadata
from ..family import Family, classes
from ..mapping import decoder
from ..mapping.rules import Rule


@dataclass(frozen=True, kw_only=True)
class Qwen2Config(decoder.DecoderConfig):
    vocab_size: int = 151936
    intermediate_size: int = 22016
    num_key_value_heads: int | None = 32
    max_position_embeddings: int = 32768
    use_sliding_window: bool = False
    sliding_window: int | None = 4096


@dataclass(frozen=True, kw_only=True)
class Qwen3Config(Qwen2Config):
    FIXED = Qwen2Config.FIXED | {"attention_bias": False}

    head_dim: int | None = 128


def metadata(c: Qwen2Config) -> Metadata:
    return decoder.without_window(c, c.sliding_window if c.use_sliding_window else None)


def qwen2_layers(c: Qwen2Config, *feed_forward: Rule, bias: bool = True) -> Iterator[Rule]:
    c.require_heads_fill_width()
    attention = decoder.attention(c, qkv_bias=bias, output_bias=False)
    return decoder.layers(c, *decoder.pre_norms(c), *attention, *feed_forward)


def qwen3_layers(c: Qwen3Config, *feed_forward: Rule) -> Iterator[Rule]:
    return decoder.layers(c, *decoder.pre_norms(c), *decoder.attention(c), *decoder.head_norms(c), *feed_forward)


def qwen2_rules(c: Qwen2Config) -> Iterator[Rule]:
    yield from decoder.ends(c)
    yield from qwen2_layers(c, *decoder.mlp("mlp", c.hidden_size, c.intermediate_size))


def qwen3_rules(c: Qwen3Config) -> Iterator[Rule]:
    yield from decoder.ends(c)
    yield from qwen3_layers(c, *decoder.mlp("mlp", c.hidden_size, c.intermediate_size))


FAMILIES = [
    Family(
        name="Qwen2",
        architectures=classes("qwen2", "Qwen2"),
        target="qwen2",
        config=Qwen2Config,
        keys=decoder.KEYS,
        metadata=metadata,
        rules=qwen2_rules,
        restore=decoder.restore,
    ),
    Family(
        name="Qwen3",
        architectures=classes("qwen3", "Qwen3"),
        target="qwen3",
        config=Qwen3Config,
        keys=decoder.KEYS,
        metadata=metadata,
        rules=qwen3_rules,
        restore=decoder.restore,
    ),
]
