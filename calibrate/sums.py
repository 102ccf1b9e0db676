"""Sums over tokens. Products are in the compute dtype, and sums in float32."""

from collections.abc import Iterator

import torch

from ..run.products import in_compute_dtype

_SLAB_TOKENS = 2048
_STRIPS = 8
_NARROWEST_STRIP = 256


class OuterSum:
    """The sum of outer(x, x). Only the blocks on and above the diagonal are multiplied."""

    def __init__(self, width: int, device: torch.device) -> None:
        self._total = torch.zeros(width, width, device=device)

    def add(self, values: torch.Tensor) -> None:
        for slab in values.split(_SLAB_TOKENS):
            for strip in _strips(len(self._total)):
                self._total[strip, strip.start :] += slab[:, strip].T @ slab[:, strip.start :]

    def total(self) -> torch.Tensor:
        for strip in _strips(len(self._total)):
            self._total[strip.stop :, strip] = self._total[strip, strip.stop :].T
        return self._total


def add_products(total: torch.Tensor, left: torch.Tensor, right: torch.Tensor) -> None:
    """Adds the sum of outer(left, right) to `total`."""
    if len(left):
        for first, second in zip(left.split(_SLAB_TOKENS), right.split(_SLAB_TOKENS), strict=True):
            total += first.T @ second


def weighted(values: torch.Tensor, weights: torch.Tensor) -> torch.Tensor:
    """One side of an outer product. Each takes half of a token's weight, so that a covariance stays positive."""
    return in_compute_dtype(values) * in_compute_dtype(weights.sqrt())[:, None]


def squared_norms(values: torch.Tensor) -> torch.Tensor:
    norms: torch.Tensor = torch.linalg.vector_norm(values.float(), dim=-1)
    return norms.square()


def priority_sample(weights: torch.Tensor, count: int, seed: int) -> tuple[torch.Tensor, torch.Tensor]:
    """Which `count` tokens to keep, in order, and the weights with which their sums estimate those over all.

    This is Duffield, Lund and Thorup's priority sampling. Every heavy token is kept as it is, and each light one that
    is kept stands for those that are not.
    """
    if count >= len(weights):
        return torch.arange(len(weights), device=weights.device), weights
    chances = 1 - torch.rand(len(weights), generator=torch.Generator().manual_seed(seed)).to(weights.device)
    priorities, order = (weights / chances).sort(descending=True, stable=True)
    kept = order[:count].sort().values
    return kept, weights[kept].clamp(min=priorities[count])


def _strips(width: int) -> Iterator[slice]:
    step = max(_NARROWEST_STRIP, -(-width // _STRIPS))
    return (slice(start, min(start + step, width)) for start in range(0, width, step))
