"""Runs a mixture of experts one expert at a time, by the interface that transformers' own fused kernels rely on."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import torch
from torch.nn import functional

from .products import Site


class Route(NamedTuple):
    """The tokens that go to one expert, in their order."""

    tokens: torch.Tensor
    ranks: torch.Tensor
    """Where the expert stands among each token's choices."""


@dataclass(frozen=True, eq=False)
class Experts:
    """An expert's output is `project_down(activate(project_up(inputs)))`. The caller brings the two matrices."""

    name: str
    """The module's, within its layer."""
    module: Any
    up: Sequence[Site]
    """For each expert. The gate, if there is one, is in the same matrix."""
    down: Sequence[Site]

    def __len__(self) -> int:
        return len(self.up)

    def routes(self, chosen: torch.Tensor) -> list[Route]:
        """One for each expert, from the (tokens, k) experts that the router chose."""
        flat, k = chosen.flatten(), chosen.shape[1]
        places = flat.argsort(stable=True).split(flat.bincount(minlength=len(self)).tolist())
        return [Route(own // k, own % k) for own in places[: len(self)]]

    def project_up(self, expert: int, inputs: torch.Tensor, matrix: torch.Tensor) -> torch.Tensor:
        return functional.linear(inputs, matrix, self.bias(up_name(self.module), expert, inputs))

    def activate(self, projected: torch.Tensor) -> torch.Tensor:
        is_gated = up_name(self.module) == "gate_up_proj"
        activations: torch.Tensor = (self.module._apply_gate if is_gated else self.module.act_fn)(projected)
        return activations

    def project_down(self, expert: int, activations: torch.Tensor, matrix: torch.Tensor) -> torch.Tensor:
        return functional.linear(activations, matrix, self.bias("down_proj", expert, activations))

    def bias(self, projection: str, expert: int, like: torch.Tensor) -> torch.Tensor | None:
        return getattr(self.module, f"{projection}_bias")[expert].to(like.dtype) if self.module.has_bias else None

    def combine(
        self, chosen: torch.Tensor, gates: torch.Tensor, outputs_of: Callable[[int, Route], torch.Tensor]
    ) -> torch.Tensor:
        """For each token, the sum of its experts' outputs, each times its routing weight in `gates`."""
        total = torch.zeros(len(chosen), len(self.down[0].parameter), device=chosen.device)
        for expert, route in enumerate(self.routes(chosen)):
            if len(route.tokens):
                total.index_add_(0, route.tokens, outputs_of(expert, route).float().mul_(gates[route][:, None]))
        return total


def has_experts_interface(module: torch.nn.Module) -> bool:
    """Whether `use_experts_implementation` decorates its class, and each expert ends in its down projection."""
    return hasattr(module, "is_transposed") and not getattr(module, "has_post_expert_norm", False)


def up_name(module: torch.nn.Module) -> str:
    return "gate_up_proj" if hasattr(module, "gate_up_proj") else "up_proj"
