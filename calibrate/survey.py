"""Measures how an error in each matrix's outputs moves the model's predictions.

For small errors E in a matrix, the KL divergence is half the mean of (gᵀ E x)² over tokens, where x is the matrix's
input and g is the gradient, at its output, of the log-likelihood of a token drawn from the model. We factor that as

    ½ tr(G E H Eᵀ),  with  H = mean(|g|² x xᵀ)  and  G = sum(g gᵀ) / sum(|g|²).

One pass forwards and one backwards, a layer at a time, give each token's weight |g|² and each matrix's G. With no
backward pass, tokens weigh the same, but for `residuals.stream_weights`, and G is taken to be the identity.

It leaves these in the store:

    original, LAYER, BATCH    the original model's input to that layer
    record, LAYER, BATCH      a `Record`
    multipliers, LAYER        for each site that writes into the residual stream, by how much
    statistics, LAYER         `Statistics`, after a backward pass
    costs, LAYER              `Costs`, if sensitivities were asked for
    covariance, TENSOR        H of the embedding and of the head
"""

from collections.abc import Iterator
from functools import partial

import torch

from ..quant.threads import Progress
from ..recipes.budget import Sensitivity
from ..run.experts import Experts, Route
from ..run.hollow import HollowLayer
from ..run.network import EMBEDDING, Network, Weights, in_batches
from ..run.products import Routing, Site, in_compute_dtype
from . import ends, residuals
from .backward import Backward, Record
from .heap import release_after
from .matrices import Matrices, rows_of
from .rounders import Rounder
from .rounding import InputCovariance
from .sensitivity import SensitivityMeter, column_costs
from .store import Store
from .sums import OuterSum
from .workspace import Steps, Workspace


class Survey:
    def __init__(self, network: Network, tokens: torch.Tensor, workspace: Workspace) -> None:
        self.network, self.tokens, self.workspace = network, tokens, workspace
        self.batches = in_batches(tokens)
        self.kept, self.temporary = Store(workspace.kept, network.device), Store(workspace.temporary, network.device)

    def run(self, rounder: Rounder, progress: Progress, *, backwards: bool, with_sensitivities: bool) -> None:
        self.workspace.depend_on("size targets", with_sensitivities)
        self.network.prepare(self.batches)
        count = len(self.network.layers)
        steps: Steps = {"embedding": partial(self.embed, self.network.weights, "original", 0)}
        steps |= {f"forward {index}": partial(self._forward, index) for index in range(count)}
        if backwards:
            steps["head"] = self._head
            measuring = rounder if with_sensitivities else None
            steps |= {f"backward {i}": partial(self._backward, i, measuring) for i in reversed(range(count))}
        steps["ends"] = partial(self._ends, backwards, with_sensitivities)
        self.workspace.run(steps, partial(progress, "Surveying"))

    def sensitivities(self) -> dict[str, Sensitivity]:
        layers = (self.kept["costs", index] for index in (*range(len(self.network.layers)), "ends"))
        return {
            name: Sensitivity(*(sums / (2 * self.tokens.numel())).cpu().numpy())
            for costs in layers
            for name, sums in costs.items()
        }

    def embed(self, weights: Weights, *key: object) -> None:
        with self.network.front(weights) as embed:
            for batch, tokens in enumerate(self.batches):
                self.kept[*key, batch] = embed(tokens)

    def _each(self, *key: object) -> Iterator[torch.Tensor]:
        return (self.kept[*key, batch] for batch in range(len(self.batches)))

    def _forward(self, index: int) -> None:
        matrices = Matrices(rows_of(self.network.tensors), self.temporary)
        with self.network.hollow_layer(index) as layer:
            for batch, hidden in enumerate(self._each("original", index)):
                with residuals.Stream(layer.module) as stream:
                    hidden, record = _run_original(layer, matrices, hidden, stream)
                self.kept["original", index + 1, batch], self.kept["record", index, batch] = hidden, record
                if batch == 0:
                    self.kept["multipliers", index] = stream.multipliers(hidden)

    def _head(self) -> None:
        count, covariance = len(self.network.layers), self._new_sum(self.network.head_name)
        for batch, gradient in enumerate(ends.head_gradients(self.network, self._each("original", count), covariance)):
            self.kept["gradient", count, batch] = gradient
        self.kept["head", "covariance"] = covariance.total()

    def _backward(self, index: int, measuring: Rounder | None) -> list[str]:
        matrices, count = Matrices(rows_of(self.network.tensors), self.temporary), len(self.batches)
        with self.network.hollow_layer(index) as layer:
            meter = SensitivityMeter(layer, self.temporary, count) if measuring else None
            backward = Backward(layer, matrices, count, meter.observe if meter else None)
            for batch, hidden in enumerate(self._each("original", index)):
                gradient, record = self.kept["gradient", index + 1, batch], self.kept["record", index, batch]
                self.kept["gradient", index, batch] = backward.through(hidden, gradient, record)
            self.kept["statistics", index] = found = backward.statistics()
            if meter and measuring:
                self.kept["costs", index] = meter.costs(found, backward.totals, measuring)
        return [f"gradient-{index + 1}-*"]

    def _ends(self, backwards: bool, with_sensitivities: bool) -> list[str]:
        network = self.network
        embedding, head = self._new_sum(EMBEDDING), self._new_sum(network.head_name)
        if backwards:
            ends.add_embedding_gradients(network, zip(self.batches, self._each("gradient", 0), strict=True), embedding)
        else:
            ends.add_head_inputs(network, self._each("original", len(network.layers)), head)
        covariances = {EMBEDDING: embedding.total()}
        own = self.kept["head", "covariance"] if backwards else head.total()
        covariances[network.head_name] = own + covariances.get(network.head_name, 0)
        for name, covariance in covariances.items():
            self.kept["covariance", name] = covariance
        if with_sensitivities:
            self.kept["costs", "ends"] = {name: column_costs(InputCovariance(c)) for name, c in covariances.items()}
        return ["gradient-*", "head-*", f"original-{len(network.layers)}-*"]

    def _new_sum(self, name: str) -> OuterSum:
        return OuterSum(self.network.tensors[name].columns, self.network.device)


def _run_original(
    layer: HollowLayer, matrices: Matrices, hidden: torch.Tensor, stream: residuals.Stream
) -> tuple[torch.Tensor, Record]:
    record = Record(routing=[], experts={})

    def multiply(site: Site, inputs: torch.Tensor) -> torch.Tensor:
        stream.note(site.key, outputs := matrices.multiply(site, inputs))
        return outputs

    def mix(experts: Experts, hidden: torch.Tensor, chosen: torch.Tensor, gates: torch.Tensor) -> torch.Tensor:
        inputs = in_compute_dtype(hidden)

        def outputs_of(expert: int, route: Route) -> torch.Tensor:
            release_after(expert)
            projected = experts.project_up(expert, inputs.index_select(0, route.tokens), matrices[experts.up[expert]])
            return experts.project_down(expert, experts.activate(projected), matrices[experts.down[expert]])

        output = in_compute_dtype(experts.combine(chosen, gates, outputs_of))
        record["experts"][experts.name] = chosen, output
        return output.to(torch.float32, copy=True)

    return layer.run(hidden, multiply, mix, Routing(record["routing"])), record
