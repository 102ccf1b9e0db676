"""Watches a layer's residual stream, to find the matrices that write straight into it.

Such a matrix can make up for any drift of the stream, and not only for that of its own inputs.
"""

from collections.abc import Iterator
from contextlib import ExitStack, contextmanager

import torch

SAMPLE_TOKENS = 256
_TOLERANCE = 0.02


@contextmanager
def watching_norms(layer: torch.nn.Module) -> Iterator[list[torch.Tensor]]:
    """A list that gains the input of each of the layer's own norms, as (tokens, width), while the layer runs."""
    states: list[torch.Tensor] = []
    with ExitStack() as hooks:
        for child in layer.children():
            if "Norm" in type(child).__name__:
                hook = child.register_forward_pre_hook(lambda _, args: states.append(args[0].flatten(0, -2)))
                hooks.enter_context(hook)
        yield states


def multiplier(outputs: torch.Tensor, before: torch.Tensor, after: torch.Tensor) -> float:
    """The m for which `after = before + m * outputs + bias` on the first tokens, or zero if there is none."""
    if not outputs.shape[1] == before.shape[1] == after.shape[1]:
        return 0.0
    change = after[: len(outputs)] - before[: len(outputs)]
    change, outputs = change - change.median(0).values, outputs - outputs.median(0).values
    fitted = (change * outputs).sum() / outputs.square().sum()
    return (
        float(fitted) if ((change - fitted * outputs).norm(dim=1) / change.norm(dim=1)).median() < _TOLERANCE else 0.0
    )
