"""Multi-token prediction (MTP) layers, from which llama.cpp drafts tokens for speculative decoding."""

from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass

from ...formats.metadata import Metadata
from ...formats.tensors import Tensor
from . import decoder
from .rules import Drop, Maybe, Named, Pool, Rule

NOT_REQUESTED = "MTP layers of this architecture are written only with --mtp, since older llama.cpp builds refuse them"
LAYER_COUNT = "nextn_predict_layers"

_NORMS = {"enorm": "nextn.enorm", "hnorm": "nextn.hnorm"}
_TABLES = {"embed_tokens": "nextn.embed_tokens", "shared_head.head": "nextn.shared_head_head"}


@dataclass(frozen=True)
class OnRequest(Maybe):
    """An MTP layer that is left to later rules unless `requested` replaces this one. It is always exported."""

    def forward(self, source: Pool) -> Named:
        yield from ()


def requested(rules: Iterable[Rule]) -> Iterator[Rule]:
    """The rules for --mtp."""
    return (Maybe(rule.rule) if isinstance(rule, OnRequest) else rule for rule in rules)


def last_layer(c: decoder.DecoderConfig, block: Iterable[Rule], head_norm: str = "shared_head.norm") -> Rule:
    """DeepSeek's form: an ordinary `block` with more weights, numbered as one layer more."""
    return decoder.layer(
        c.num_hidden_layers,
        decoder.linear("eh_proj", "nextn.eh_proj", (c.hidden_size, 2 * c.hidden_size)),
        *decoder.norms(_NORMS | {head_norm: "nextn.shared_head_norm"}, c.hidden_size),
        *(Maybe(decoder.linear(source, target, (c.vocab_size, c.hidden_size))) for source, target in _TABLES.items()),
        *block,
    )


def drop_last_layer(c: decoder.DecoderConfig, reason: str) -> Rule:
    last = c.num_hidden_layers
    return Drop(rf"^model\.layers\.{last}\.", reason, warns=True, only_with=f"model.layers.{last}.eh_proj.weight")


def layer_counts(c: decoder.DecoderConfig, tensors: Mapping[str, Tensor]) -> Metadata:
    """Configs miscount their MTP layers, so the converted tensors decide."""
    count = sum(name.endswith(".nextn.eh_proj.weight") for name in tensors)
    return {"block_count": c.num_hidden_layers + count, LAYER_COUNT: count} if count else {}
