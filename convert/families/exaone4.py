"""EXAONE 4, whose norms follow its blocks. With a sliding window, its full layers have no RoPE."""

from collections.abc import Iterator
from dataclasses import dataclass

from ...formats.metadata import Metadata
from ..family import Family, classes
from ..mapping import decoder, patterns, rope
from ..mapping.config import unsupported
from ..mapping.header import Header, Settings
from ..mapping.rules import Drop, Rule
from .olmo import POST_NORMS

# llama.cpp has a sliding window at this depth, and at no other.
LAYERS_OF_32B = 64


@dataclass(frozen=True, kw_only=True)
class Exaone4Config(decoder.DecoderConfig):
    FIXED = decoder.DecoderConfig.FIXED | {"attention_bias": False}
    ROPE_TYPES = (*rope.BASIC_TYPES, "llama3")

    vocab_size: int = 102400
    intermediate_size: int = 16384
    num_key_value_heads: int | None = 32
    rms_norm_eps: float = 1e-5
    sliding_window: int | None = 4096
    sliding_window_pattern: int | str | None = 4
    layer_types: list[str] | None = None

    @property
    def usual_period(self) -> int:
        """A pattern is a number, or local and global layers spelled out, as in LLLG."""
        pattern = self.sliding_window_pattern or 4
        if isinstance(pattern, int):
            return pattern
        self.require(sliding_window_pattern="G".rjust(len(pattern), "L"))
        return len(pattern)


def metadata(c: Exaone4Config) -> Metadata:
    if (c.sliding_window is not None) != (c.num_hidden_layers == LAYERS_OF_32B):
        cause = f"sliding_window is {c.sliding_window}, with {c.num_hidden_layers} layers"
        raise unsupported(cause, f"llama.cpp has a window in models of {LAYERS_OF_32B} layers, and in no others")
    if c.sliding_window is None:
        c.require(layer_types=(None, [patterns.FULL] * c.num_hidden_layers))
        return decoder.rope_metadata(c)
    period = patterns.period_of(c.layer_types, c.usual_period, c.num_hidden_layers, patterns.SLIDING)
    return decoder.rope_metadata(c) | patterns.window_metadata(c.sliding_window, period)


def rules(c: Exaone4Config) -> Iterator[Rule]:
    c.require_heads_fill_width()
    yield Drop(r"^mtp\.", "llama.cpp does not run this architecture's MTP layers", warns=True)
    yield from decoder.embeddings_and_head(c)
    yield from decoder.layers(
        c,
        *decoder.attention(c),
        *decoder.head_norms(c),
        *decoder.norms(POST_NORMS, c.hidden_size),
        *decoder.mlp("mlp", c.hidden_size, c.intermediate_size),
    )


def restore(file: Header) -> Settings:
    if file.layers == LAYERS_OF_32B:
        return decoder.restore(file) | patterns.restore_window(file, 4, 4096)
    return decoder.restore(file) | {"sliding_window": None, "layer_types": [patterns.FULL] * file.layers}


FAMILIES = [
    Family(
        name="EXAONE 4",
        architectures=classes("exaone4", "Exaone4"),
        target="exaone4",
        config=Exaone4Config,
        keys=decoder.KEYS,
        metadata=metadata,
        rules=rules,
        restore=restore,
    )
]
