"""The survey of what lies outside the layers: the output head, where gradients start, and the embedding."""

from collections.abc import Iterable, Iterator
from contextlib import suppress

import torch
from torch.nn import functional

from ..run.network import Network, Stage
from ..run.products import MatmulInterceptor, Site, in_compute_dtype
from .replay import Reached
from .sums import OuterSum, squared_norms, weighted

_SLAB_TOKENS = 256


def head_gradients(network: Network, states: Iterable[torch.Tensor], covariance: OuterSum) -> Iterator[torch.Tensor]:
    """The gradient at each of the last layer's outputs. The head's H is added to `covariance`."""
    predict, site = network.back(network.weights)
    if site is None:
        yield from _encoder_gradients(network, predict, states)
        return
    matrix = in_compute_dtype(site.parameter)
    inputs, weights = [], []

    def multiply(site: Site, given: torch.Tensor) -> torch.Tensor:
        inputs.append(given.detach().flatten(0, -2))
        logits = functional.linear(in_compute_dtype(given), matrix)
        logits.register_hook(lambda gradient: weights.append(squared_norms(gradient).flatten()))
        return logits

    random = torch.Generator().manual_seed(0)
    signs = (torch.randint(2, (_SLAB_TOKENS, len(matrix)), generator=random) * 2.0 - 1).to(network.device)
    for hidden in states:
        gradients = []
        for slab in _slabs(hidden):
            with MatmulInterceptor([site], multiply):
                logits = predict(slab.requires_grad_())
            # This has the covariance of the gradient for a drawn token, diag(p) - p pᵀ, and a far steadier length.
            probabilities = logits.detach().softmax(-1)
            noise = probabilities.sqrt().mul_(signs[: len(slab)])
            noise.addcmul_(probabilities, noise.sum(-1, keepdim=True), value=-1)
            gradients.append(torch.autograd.grad(logits, slab, noise)[0])
            covariance.add(weighted(inputs.pop(), weights.pop()))
        if not (gradient := torch.cat(gradients)).sum().isfinite():
            raise network.not_finite("the logits hold")
        yield gradient.view_as(hidden)


def add_head_inputs(network: Network, states: Iterable[torch.Tensor], covariance: OuterSum) -> None:
    """The head's H with every token weighted alike, for which no logits are computed."""
    predict, site = network.back(network.weights)
    if site is None:
        return

    def multiply(site: Site, given: torch.Tensor) -> torch.Tensor:
        if not given.sum().isfinite():
            raise network.not_finite("the logits hold")
        covariance.add(in_compute_dtype(given).flatten(0, -2))
        raise Reached

    for hidden in states:
        for slab in _slabs(hidden):
            with suppress(Reached), MatmulInterceptor([site], multiply):
                predict(slab)


def add_embedding_gradients(
    network: Network, batches: Iterable[tuple[torch.Tensor, torch.Tensor]], covariance: OuterSum
) -> None:
    """A row of the embedding is itself an output, so the gradients there take the part of inputs.

    `batches` are tokens, with the gradient at the first layer's input.
    """
    table, rows = network.shell.get_input_embeddings(), []

    def tap(module: torch.nn.Module, args: object, output: torch.Tensor) -> torch.Tensor:
        rows.append(output.requires_grad_())
        return output

    with network.front(network.weights) as embed, table.register_forward_hook(tap):
        for tokens, gradient in batches:
            (gradient,) = torch.autograd.grad(embed(tokens), rows.pop(), gradient)
            covariance.add(in_compute_dtype(gradient.flatten(0, 1) * getattr(table, "embed_scale", 1)))


def _encoder_gradients(network: Network, finish: Stage, states: Iterable[torch.Tensor]) -> Iterator[torch.Tensor]:
    """The loss is the squared error of the final states, relative to their length. It serves any pooling and head."""
    random = torch.Generator().manual_seed(0)
    for hidden in states:
        gradients = []
        for slab in _slabs(hidden):
            final = finish(slab.requires_grad_())
            signs = (torch.randint(2, final.shape, generator=random) * 2.0 - 1).to(network.device)
            lengths = final.detach().norm(dim=-1, keepdim=True).clamp(min=1e-12)
            gradients.append(torch.autograd.grad(final, slab, signs / lengths)[0])
        yield torch.cat(gradients).view_as(hidden)


def _slabs(hidden: torch.Tensor) -> list[torch.Tensor]:
    return [slab.detach() for slab in hidden.flatten(0, 1).split(min(_SLAB_TOKENS, hidden.shape[1]))]
