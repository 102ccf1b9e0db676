"""Packs all that one layer hands to the next into one tensor of (chunks, context, values).

For most models that is the hidden state itself. Others hand over more, which then lies side by side:

    residual streams (hyper-connections, AltUp) | keys and values that later layers share | the token's id
"""

from collections.abc import Mapping
from typing import Any, NamedTuple

import torch
from torch import nn

PER_LAYER_INPUT, SHARED_KV = "per_layer_input", "shared_kv_states"


class Call(NamedTuple):
    """What the model passes to a layer."""

    hidden: torch.Tensor
    arguments: dict[str, Any]


class Handover:
    """`first` is the first layer's call for one chunk of two tokens."""

    def __init__(self, layers: nn.Module, first: Call) -> None:
        self._streams_lead = first.hidden.shape[:2] != (1, 2)
        self._streams = self._by_token(first.hidden).shape[2:]
        self._shared = {
            attention.layer_type: (attention.k_proj.out_features // attention.head_dim, attention.head_dim)
            for attention in map(_as_any, layers.modules())
            if shares_keys_and_values(attention)
        }
        """By the type of layer: the number of heads, and their width."""
        self.given = [name for name in ("input_ids", PER_LAYER_INPUT) if first.arguments.get(name) is not None]
        """The arguments that differ from token to token."""
        kv = [heads * width for heads, width in self._shared.values() for _ in "kv"]
        self._widths = [self._streams.numel(), *kv, *[1] * bool(self.given)]
        self.width = sum(self._widths)

    def pack(self, hidden: torch.Tensor, tokens: torch.Tensor | None, shared: Mapping[str, Any]) -> torch.Tensor:
        parts = [self._by_token(hidden).flatten(2)]
        for kind, (heads, width) in self._shared.items():
            blank = parts[0].new_zeros(len(parts[0]), heads, parts[0].shape[1], width)
            parts += (each.transpose(1, 2).flatten(2) for each in shared.get(kind, (blank, blank)))
        if self.given and tokens is not None:
            parts.append(tokens.to(parts[0])[..., None])  # exact below 2²⁴
        return torch.cat(parts, -1) if len(parts) > 1 else parts[0]

    def hidden(self, state: torch.Tensor) -> torch.Tensor:
        if state.shape[2:] == self._streams:
            return state
        streams = state[..., : self._widths[0]].reshape(*state.shape[:2], *self._streams)
        return (streams.movedim(2, 0) if self._streams_lead else streams).contiguous()

    def tokens(self, state: torch.Tensor) -> torch.Tensor | None:
        return state[..., -1].detach().long() if self.given else None

    def shared(self, state: torch.Tensor) -> dict[str, tuple[torch.Tensor, ...]]:
        parts = iter(state.split(self._widths, -1)[1:])
        return {
            kind: tuple(next(parts).unflatten(-1, shape).transpose(1, 2) for _ in "kv")
            for kind, shape in self._shared.items()
        }

    def _by_token(self, hidden: torch.Tensor) -> torch.Tensor:
        return hidden.movedim(0, 2) if self._streams_lead else hidden


def shares_keys_and_values(module: nn.Module) -> bool:
    """Whether it is attention that leaves its keys and values for later layers."""
    return bool(getattr(module, "store_full_length_kv", False))


def _as_any(module: nn.Module) -> Any:
    return module
