"""Watches a layer's residual stream, to find the matrices that write straight into it.

Such a matrix can make up for any drift of the stream, and not only for that of its own inputs.
"""

from contextlib import ExitStack

import torch

from .sums import squared_norms

_SAMPLE_TOKENS = 256
_TOLERANCE = 0.02


class Stream(ExitStack):
    """Until it is closed, `states` gains the input of each of the layer's own norms, as (tokens, width)."""

    def __init__(self, layer: torch.nn.Module) -> None:
        super().__init__()
        self.states: list[torch.Tensor] = []
        self._outputs: dict[tuple[str, int], tuple[torch.Tensor, int]] = {}
        for child in layer.children():
            if "Norm" in type(child).__name__:
                hook = child.register_forward_pre_hook(lambda _, args: self.states.append(args[0].flatten(0, -2)))
                self.enter_context(hook)

    def note(self, key: tuple[str, int], outputs: torch.Tensor) -> None:
        """Call it as each site gives its outputs."""
        if self.states:
            self._outputs[key] = outputs.flatten(0, -2)[:_SAMPLE_TOKENS].float().clone(), len(self.states) - 1

    def multipliers(self, result: torch.Tensor) -> dict[tuple[str, int], float]:
        """For the sites that write into the stream, by how much. `result` is the layer's."""
        states = [*self.states, result.flatten(0, -2)]
        fitted = {key: _multiplier(outputs, *states[at : at + 2]) for key, (outputs, at) in self._outputs.items()}
        return {key: multiplier for key, multiplier in fitted.items() if multiplier}


def stream_weights(states: torch.Tensor) -> torch.Tensor:
    """How much an error in each token's stream matters, where no gradient tells: every norm divides it by its length.

    An attention sink's stream can be a thousand times the usual length, and its drift would outweigh all other tokens'.
    """
    squares = squared_norms(states).clamp(min=1e-30)
    return (squares.median() / squares).clamp(max=1)


def _multiplier(outputs: torch.Tensor, before: torch.Tensor, after: torch.Tensor) -> float:
    """The m for which `after = before + m * outputs + bias` on the first tokens, or zero if there is none."""
    if not outputs.shape[1] == before.shape[1] == after.shape[1]:
        return 0.0
    change = after[: len(outputs)] - before[: len(outputs)]
    change, outputs = change - change.median(0).values, outputs - outputs.median(0).values
    fitted = (change * outputs).sum() / outputs.square().sum()
    return (
        float(fitted) if ((change - fitted * outputs).norm(dim=1) / change.norm(dim=1)).median() < _TOLERANCE else 0.0
    )
