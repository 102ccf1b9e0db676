"""Multi-token prediction (MTP) layers, from which llama.cpp drafts tokens for speculative decoding."""

from collections.abc import Iterable, Mapping

from ...formats.tensors import Tensor
from . import decoder
from .rules import Drop, Maybe, Rule

NOT_ASKED_FOR = "MTP layers of this architecture are written only with --mtp, since older llama.cpp builds refuse them"

_NORMS = {"enorm": "nextn.enorm", "hnorm": "nextn.hnorm", "shared_head.norm": "nextn.shared_head_norm"}
_TABLES = {"embed_tokens": "nextn.embed_tokens", "shared_head.head": "nextn.shared_head_head"}


class OnRequest(Maybe):
    """An MTP layer that `convert` writes only with --mtp."""


def last_layer(c: decoder.DecoderConfig, block: Iterable[Rule]) -> Rule:
    """DeepSeek's form: an ordinary `block` with more weights, numbered as one layer more."""
    return decoder.layer(
        c.num_hidden_layers,
        decoder.linear("eh_proj", "nextn.eh_proj", (c.hidden_size, 2 * c.hidden_size)),
        *decoder.norms(_NORMS, c.hidden_size),
        *(Maybe(decoder.linear(source, target, (c.vocab_size, c.hidden_size))) for source, target in _TABLES.items()),
        *block,
    )


def drop_last_layer(c: decoder.DecoderConfig, reason: str) -> Rule:
    last = c.num_hidden_layers
    return Drop(rf"^model\.layers\.{last}\.", reason, warns=True, sign=f"model.layers.{last}.eh_proj.weight")


def count_layers(tensors: Mapping[str, Tensor]) -> int:
    """Among a GGUF's tensors."""
    return sum(name.endswith(".nextn.eh_proj.weight") for name in tensors)
