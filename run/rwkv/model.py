"""A whole RWKV model, and the state that it carries from token to token."""

import operator
from collections.abc import Iterable
from typing import NamedTuple, Self

import numpy as np

from ...convert.families.rwkv.weights import Weights
from ...formats.tensors import Floats, Shape
from ...quant.errors import OptionError
from . import layers
from .parameters import Parameters

# Tokens that go through the layers together. It bounds the memory of a long sequence.
_WINDOW = 256
_MIX_TIME = {"4": layers.mix_time_4, "5.1": layers.mix_time_5, "5.2": layers.mix_time_5, "6": layers.mix_time_6}


class RwkvState(NamedTuple):
    """All that a model remembers, layer by layer. `forward` never changes one, so it can be continued many times."""

    shifts: Floats
    """(layers, 2, channels): the last token's input to time mixing and to channel mixing."""
    memory: Floats
    """(layers, heads, head size, head size); in version 4, (layers, 3, channels)."""

    def copy(self) -> Self:
        return type(self)(self.shifts.copy(), self.memory.copy())


class RwkvModel:
    """Computes in float32, from the weights as the file has rounded them."""

    def __init__(self, weights: Weights) -> None:
        self._sizes = weights.sizes
        self._parameters = Parameters.load(weights.tensors)
        self.version = weights.sizes.version
        self.vocab_size = weights.sizes.vocabulary

    def forward(self, tokens: int | Iterable[int], state: RwkvState | None = None) -> tuple[Floats, RwkvState]:
        """The logits after the last token, and the state that goes on from there. None starts a new text."""
        ids = self._checked(tokens)
        state = self._start() if state is None else self._copied(state)
        # An exponential that overflows is on its way to 0 or 1.
        with np.errstate(over="ignore"):
            for start in range(0, len(ids), _WINDOW):
                x = self._advance(ids[start : start + _WINDOW], state)
        return self._parameters.linear("head", layers.norm(self._parameters, "ln_out", x[-1:]))[0], state

    def _advance(self, ids: list[int], state: RwkvState) -> Floats:
        """The last layer's output. `state` is updated in place."""
        x = layers.norm(self._parameters, "blocks.0.ln0", self._parameters.rows("emb", ids))
        first_values = None
        for number, (shifts, memory) in enumerate(zip(*state, strict=True)):
            block = self._parameters.under(f"blocks.{number}.")
            inputs = block.under("att."), *_shifted(layers.norm(block, "ln1", x), shifts[0]), memory
            if self.version == "7":
                mixed, memory[:], first_values = layers.mix_time_7(*inputs, first_values)
            else:
                mixed, memory[:] = _MIX_TIME[self.version](*inputs)
            x = x + mixed
            x = x + layers.mix_channels(block.under("ffn."), *_shifted(layers.norm(block, "ln2", x), shifts[1]))
        return x

    def _checked(self, tokens: int | Iterable[int]) -> list[int]:
        try:
            ids = [operator.index(token) for token in (tokens if np.iterable(tokens) else [tokens])]
        except TypeError:
            cause = f"it must be an integer or a flat sequence of them, not {tokens!r:.60}"
            raise OptionError.of("bad-option", "tokens", cause) from None
        if not ids:
            raise OptionError.of("bad-option", "", "there are no tokens", "give at least one")
        for position, token in enumerate(ids):
            if not 0 <= token < self.vocab_size:
                last = self.vocab_size - 1
                cause = f"token {token} at position {position} is out of range: this model has 0 to {last}"
                raise OptionError.of("bad-option", "", cause)
        return ids

    def _state_shapes(self) -> list[Shape]:
        s = self._sizes
        memory = (3, s.hidden) if self.version == "4" else (s.heads, s.head_size, s.head_size)
        return [(s.layers, 2, s.hidden), (s.layers, *memory)]

    def _start(self) -> RwkvState:
        state = RwkvState(*(np.zeros(shape, np.float32) for shape in self._state_shapes()))
        if self.version == "4":
            state.memory[:, 2] = -1e30  # the scale of sums that are still empty
        return state

    def _copied(self, state: RwkvState) -> RwkvState:
        if not isinstance(state, tuple) or list(map(np.shape, state)) != self._state_shapes():
            remedy = "pass what its `forward` returned, or None"
            raise OptionError.of("bad-option", "state", "it is not one of this model's", remedy)
        return RwkvState(*(np.array(part, np.float32) for part in state))


def _shifted(x: Floats, last: Floats) -> tuple[Floats, Floats]:
    """`x`, and `x` one token earlier. `last` holds the token before the first, and is given the last."""
    before = np.vstack([last, x[:-1]])
    last[:] = x[-1]
    return x, before
