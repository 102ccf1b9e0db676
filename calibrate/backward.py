"""The backward pass through one layer, which gives each matrix's token weights and G. `survey` explains them."""

from collections import defaultdict
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any, TypedDict

import numpy as np
import torch
from numpy.typing import NDArray

from ..run.experts import Experts, Route
from ..run.hollow import Group, HollowLayer
from ..run.products import Routing, Site, in_compute_dtype
from .heap import release_after
from .matrices import Matrices
from .rounding import row_blocks
from .sums import OuterSum, priority_sample, squared_norms, weighted

Key = tuple[str, int]
"""A tensor's name, and an expert."""
Observe = Callable[[Group, int, torch.Tensor, torch.Tensor], None]
"""Takes a group, the number of a micro-batch, the group's inputs there, and their token weights."""

# An expert's statistics come from this share of its tokens, but from no fewer than its inputs have values.
_SAMPLED_SHARE = 0.4


class Record(TypedDict):
    """What the original model did in one layer, with one micro-batch."""

    routing: list[torch.Tensor]
    experts: dict[str, tuple[torch.Tensor, torch.Tensor]]
    """By module: the experts that each token chose, and the module's output."""


class Statistics(TypedDict):
    token_weights: dict[Key, torch.Tensor]
    """By the first site of each group, through the whole text. An expert's are for its sample."""
    samples: dict[Key, torch.Tensor]
    """By an expert's first site: which of its tokens were sampled."""
    outputs: dict[str, list[torch.Tensor]]
    """By tensor: the blocks on the diagonal of G, up to a constant."""


def sample_size(count: int, least: int) -> int:
    return max(round(_SAMPLED_SHARE * count), least)


class Backward:
    """Takes the micro-batches in order. No matrix is kept for autograd: each is asked for again when it is needed."""

    def __init__(self, layer: HollowLayer, matrices: Matrices, batches: int, observe: Observe | None) -> None:
        self._layer, self._matrices, self._batches, self._observe = layer, matrices, batches, observe
        self._batch = 0
        self._latest: dict[Site, torch.Tensor] = {}
        self._token_weights: dict[Key, list[torch.Tensor]] = defaultdict(list)
        self._samples: dict[Key, list[torch.Tensor]] = defaultdict(list)
        self._routed: dict[Key, int] = defaultdict(int)
        self._outputs: dict[str, list[OuterSum]] = {}
        self.totals: dict[Key, float] = defaultdict(float)
        """For each matrix, the sum of |g|² at its own outputs."""

    def through(self, hidden: torch.Tensor, gradient: torch.Tensor, record: Record) -> torch.Tensor:
        """From the gradient at the layer's output to that at its input, `hidden`."""
        inputs: dict[Site, torch.Tensor] = {}

        def multiply(site: Site, given: torch.Tensor) -> torch.Tensor:
            inputs[site] = given.detach().flatten(0, -2)
            return _given(self._matrices.multiply(site, given.detach()), partial(self._through_site, site), given)

        def mix(experts: Experts, given: torch.Tensor, _: torch.Tensor, gates: torch.Tensor) -> torch.Tensor:
            chosen, output = record["experts"][experts.name]
            differentiate = partial(self._through_experts, experts, given.detach(), chosen, gates.detach())
            return _given(output.float(), differentiate, given, gates)

        output = self._layer.run(hidden.requires_grad_(), multiply, mix, Routing(record["routing"]))
        (earlier,) = torch.autograd.grad(output, hidden, gradient)
        for group in (step for step in self._layer.steps if isinstance(step, tuple)):
            given = inputs[group[0]]
            norms = [self._latest.pop(site) for site in group if site in self._latest]
            self._add(group, given, sum(norms) if norms else given.new_ones(len(given), dtype=torch.float32))
        self._batch += 1
        return earlier

    def statistics(self) -> Statistics:
        return Statistics(
            token_weights={key: torch.cat(each) for key, each in self._token_weights.items()},
            samples={key: torch.cat(each) for key, each in self._samples.items()},
            outputs={name: [block.total() for block in blocks] for name, blocks in self._outputs.items()},
        )

    def _through_site(self, site: Site, gradient: torch.Tensor) -> tuple[torch.Tensor]:
        flat = gradient.flatten(0, -2)
        self._latest[site] = self._norms(site, flat)
        self._add_outputs(site, flat)
        return (gradient @ self._matrices[site],)

    def _through_experts(
        self, experts: Experts, hidden: torch.Tensor, chosen: torch.Tensor, gates: torch.Tensor, gradient: torch.Tensor
    ) -> tuple[torch.Tensor, torch.Tensor]:
        """Each expert passes on only a sample of its tokens, scaled to give the second moments of all.

        A token's weight in an expert is its |g|² times the square of its routing weight, so most weigh little.
        """
        at_hidden, at_gates = torch.zeros_like(hidden), torch.zeros_like(gates)
        norms, hidden, gradient = squared_norms(gradient), in_compute_dtype(hidden), in_compute_dtype(gradient)
        # Experts see too few tokens for a G of their own, but all write to the same stream.
        self._add_outputs(experts.down[0], weighted(gradient, gates.square().sum(1)))
        for expert, route in enumerate(experts.routes(chosen)):
            if not len(route.tokens):
                continue
            up, down = experts.up[expert], experts.down[expert]
            own = gates[route].square() * norms[route.tokens]
            count = sample_size(len(own), -(-hidden.shape[1] // self._batches))
            kept, weights = priority_sample(own, count, seed=self._batch * len(experts) + expert)
            self._samples[up.key].append(kept + self._routed[up.key])
            self._routed[up.key] += len(own)
            route = Route(route.tokens[kept], route.ranks[kept])

            inputs, matrix = hidden.index_select(0, route.tokens), self._matrices[up]
            with torch.enable_grad():
                projected = experts.project_up(expert, inputs, matrix).requires_grad_()
                activations = experts.activate(projected)
            at_outputs = weighted(gradient.index_select(0, route.tokens), weights / own[kept].clamp(min=1e-37))
            at_activations = (at_outputs @ self._matrices[down]).float()
            at_gate = (at_activations * activations).sum(1)
            if (bias := experts.bias("down_proj", expert, at_outputs)) is not None:
                at_gate += at_outputs @ bias
            at_activations = in_compute_dtype(at_activations.mul_(gates[route][:, None]))
            (at_projected,) = torch.autograd.grad(activations, projected, at_activations)
            at_gates[route] = at_gate.to(gates.dtype)
            at_hidden.index_add_(0, route.tokens, (at_projected @ matrix).float())

            self._add((up,), inputs, self._norms(up, at_projected))
            self._add((down,), activations.detach(), weights)
            self.totals[down.key] += float(weights.sum())
            release_after(expert)
        return at_hidden, at_gates

    def _norms(self, site: Site, gradient: torch.Tensor) -> torch.Tensor:
        total = torch.zeros(len(gradient), device=gradient.device)
        for name, expert, outputs in site.parts:
            total += (norms := squared_norms(_take_columns(gradient, outputs)))
            self.totals[name, expert] += float(norms.sum())
        return total

    def _add_outputs(self, site: Site, gradient: torch.Tensor) -> None:
        for name, _, outputs in site.parts:
            own, blocks = _take_columns(gradient, outputs), row_blocks(len(outputs))
            if name not in self._outputs:
                self._outputs[name] = [OuterSum(rows.stop - rows.start, gradient.device) for rows in blocks]
            for total, rows in zip(self._outputs[name], blocks, strict=True):
                total.add(own[:, rows])

    def _add(self, group: Group, inputs: torch.Tensor, weights: Any) -> None:
        self._token_weights[group[0].key].append(weights)
        if self._observe:
            self._observe(group, self._batch, inputs, weights)


class _Given(torch.autograd.Function):
    """A result that was computed apart from autograd, and the function that gives the gradients at its inputs."""

    @staticmethod
    def forward(
        context: Any, result: torch.Tensor, differentiate: Callable[..., Sequence[torch.Tensor]], *inputs: torch.Tensor
    ) -> torch.Tensor:
        context.differentiate = differentiate
        return result.detach()  # which may be changed in place, unlike an argument that is returned

    @staticmethod
    def backward(context: Any, *gradients: torch.Tensor) -> tuple[torch.Tensor | None, ...]:
        return None, None, *context.differentiate(*gradients)


_given: Callable[..., torch.Tensor] = _Given.apply


def _take_columns(matrix: torch.Tensor, wanted: NDArray[np.intp]) -> torch.Tensor:
    if (np.diff(wanted) == 1).all():
        return matrix[:, wanted[0] : wanted[-1] + 1]
    return matrix.gather(1, torch.from_numpy(wanted).to(matrix.device).expand(len(matrix), -1))
