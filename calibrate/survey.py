"""Measures how an error in each matrix's outputs moves the model's predictions.

For small errors E in a matrix, the KL divergence is half the mean of (gᵀ E x)² over tokens, where x is the matrix's
input and g is the gradient, at its output, of the log-likelihood of a token drawn from the model. We factor that as

    ½ tr(G E H Eᵀ),  with  H = mean(|g|² x xᵀ)  and  G = sum(g gᵀ) / sum(|g|²).

One pass forwards and one backwards, a layer at a time, give each token's weight |g|² and each matrix's G.
"""

import math
from collections import defaultdict
from collections.abc import Callable
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, TypedDict

import torch
from torch.nn import functional

from ..architectures.roles import Role, is_quantizable, layer_of, role_of
from ..quant.threads import Progress
from ..recipes.budget import Sensitivity
from ..run.network import EMBEDDING, Network, Weights
from ..run.products import MatmulInterceptor, Site, in_compute_dtype, outer_sum, site_linear
from .rounding import InputCovariance, row_blocks, row_gain

Key = tuple[str, int]
"""A tensor's name, and an expert."""
EMBEDDING_AND_HEAD = "embedding-and-head"
_SLAB_TOKENS = 256
_MOST_ACTIVE_EXPERTS = 16


class LayerStatistics(TypedDict):
    routing: list[torch.Tensor]
    token_weights: dict[Key, torch.Tensor]
    """By site. Sites with one input have the same."""
    outputs: dict[str, list[torch.Tensor]]
    """By tensor: the blocks on the diagonal of G, up to a constant."""


class InputRecorder:
    """Multiplies as usual, and keeps the inputs. Sites that are given the same tensor form a group."""

    def __init__(self) -> None:
        self.groups: list[tuple[torch.Tensor, list[Site]]] = []
        self._latest: torch.Tensor | None = None
        self._cast = torch.empty(0)

    def __call__(self, site: Site, inputs: torch.Tensor) -> torch.Tensor:
        if inputs is not self._latest:
            self._latest, self._cast = inputs, in_compute_dtype(inputs)
            self.groups.append((self._cast.detach().flatten(0, -2), []))
        self.groups[-1][1].append(site)
        return site_linear(site, self._cast)


@dataclass
class Survey:
    """What it finds is kept in `folder`, so that memory does not grow with the number of layers."""

    network: Network
    tokens: torch.Tensor
    folder: Path
    sensitivities: dict[str, Sensitivity] = field(default_factory=dict)

    @property
    def disk_needed(self) -> int:
        """A bound on the bytes in `folder`: each layer's input, each matrix's G and token weights, and two H."""
        tensors, tokens = self.network.tensors, self.tokens.numel()
        width = tensors[EMBEDDING].columns
        values = len(self.network.layers) * tokens * width + 2 * width**2
        for name, tensor in tensors.items():
            if layer_of(name) is not None and is_quantizable(name, tensor.shape):
                # A weight for each token, in every expert that it chose; and the int64 numbers of those.
                values += 3 * tokens * min(math.prod(tensor.shape[:-2]), _MOST_ACTIVE_EXPERTS)
                values += sum((rows.stop - rows.start) ** 2 for rows in row_blocks(tensor.shape[-2]))
        return 4 * values

    def run(self, progress: Progress, *, with_sensitivities: bool) -> None:
        network, count = self.network, len(self.network.layers)
        self._measuring = with_sensitivities
        network.prepare([self.tokens])
        hidden = self.embedded(network.weights)
        for index in range(count):
            progress("Surveying", index, 4 * count)
            self._save(f"{index}.input", hidden)
            with network.layer(index, network.weights) as run, MatmulInterceptor(network.sites(index), InputRecorder()):
                hidden = run(hidden)
        gradient, head = self._head_gradient(hidden)
        for index in reversed(range(count)):
            progress("Surveying", 4 * count - 3 * (index + 1), 4 * count)
            gradient = self._through_layer(index, gradient)
        self._survey_embedding_and_head(gradient, head)
        progress("Surveying", 4 * count, 4 * count)

    def embedded(self, weights: Weights) -> torch.Tensor:
        with self.network.front(weights) as embed:
            return embed(self.tokens)

    def load(self, name: object) -> Any:
        """A layer's `LayerStatistics` by its number; or `EMBEDDING_AND_HEAD`: the H of each, by name."""
        return torch.load(self.folder / str(name), self.network.device, weights_only=True)

    def _save(self, name: object, value: object) -> None:
        # Given a path, torch would report a full disk as an internal error.
        with (self.folder / str(name)).open("wb") as file:
            torch.save(value, file)

    def _head_gradient(self, hidden: torch.Tensor) -> tuple[torch.Tensor, torch.Tensor]:
        """The gradient at the last layer's output, and the head's H as a sum over tokens."""
        predict, site = self.network.back(self.network.weights)
        matrix = in_compute_dtype(site.weight)
        inputs, weights, gradients = [], [], []

        def multiply(site: Site, given: torch.Tensor) -> torch.Tensor:
            inputs.append(in_compute_dtype(given.detach()).flatten(0, -2))
            logits = functional.linear(in_compute_dtype(given), matrix)
            logits.register_hook(lambda gradient: weights.append(_squared_norms(gradient)))
            return logits

        random = torch.Generator().manual_seed(0)
        signs = (torch.randint(2, (_SLAB_TOKENS, len(matrix)), generator=random) * 2.0 - 1).to(hidden.device)
        for slab in hidden.flatten(0, 1).split(min(_SLAB_TOKENS, hidden.shape[1])):
            slab = slab.detach().requires_grad_()
            with MatmulInterceptor([site], multiply):
                logits = predict(slab)
            # This has the covariance of the gradient for a drawn token, diag(p) - p pᵀ, and a far steadier length.
            probabilities = logits.detach().softmax(-1)
            noise = probabilities.sqrt().mul_(signs[: len(slab)])
            noise.addcmul_(probabilities, noise.sum(-1, keepdim=True), value=-1)
            gradients.append(torch.autograd.grad(logits, slab, noise)[0])
        gradient = torch.cat(gradients).view_as(hidden)
        if not gradient.sum().isfinite():
            raise self.network.not_finite("the logits hold")
        given = torch.cat(inputs)
        return gradient, outer_sum(given, given, torch.cat(weights))

    def _through_layer(self, index: int, gradient: torch.Tensor) -> torch.Tensor:
        hidden = self.load(f"{index}.input").requires_grad_()
        (self.folder / f"{index}.input").unlink()
        found = LayerStatistics(routing=[], token_weights={}, outputs={})
        norms: dict[Key, torch.Tensor] = {}
        recorder = InputRecorder()

        def observer(site: Site) -> Callable[[torch.Tensor], None]:
            def observe(gradient: torch.Tensor) -> None:
                for name, expert, outputs in site.parts:
                    own = _take_columns(gradient.flatten(0, -2), torch.from_numpy(outputs))
                    norms[name, expert] = _squared_norms(own)
                    # Experts see too few tokens for a G of their own, but all write to the same stream.
                    if not site.is_expert or role_of(name) is Role.DOWN:
                        blocks = [outer_sum(own[:, rows], own[:, rows]) for rows in row_blocks(len(outputs))]
                        earlier = found["outputs"].get(name)
                        found["outputs"][name] = list(map(torch.add, blocks, earlier)) if earlier else blocks

            return observe

        def multiply(site: Site, inputs: torch.Tensor) -> torch.Tensor:
            outputs = recorder(site, inputs)
            outputs.register_hook(observer(site))
            return outputs

        with self.network.layer(index, self.network.weights) as run:
            with MatmulInterceptor(self.network.sites(index), multiply, found["routing"]):
                output = run(hidden)
            earlier_gradient: torch.Tensor = torch.autograd.grad(output, hidden, gradient)[0]

        gains: dict[str, float] = defaultdict(lambda: 1.0)
        if self._measuring:
            gains |= {name: row_gain(blocks) for name, blocks in found["outputs"].items()}
        for inputs, sites in recorder.groups:
            keys = [part[:2] for site in sites for part in site.parts]
            weights = torch.stack([norms[key] for key in keys]).sum(0)
            found["token_weights"] |= {site.key: weights for site in sites}
            if self._measuring:
                hessian = InputCovariance.of(inputs, weights)
                for name, expert in keys:
                    self._add_sensitivity(name, hessian, gains[name] * float(norms[name, expert].sum()))
        self._save(index, found)
        return earlier_gradient

    def _survey_embedding_and_head(self, gradient: torch.Tensor, head: torch.Tensor) -> None:
        """A row of the embedding is itself an output, so the gradients there take the part of inputs."""
        network, rows = self.network, []
        table = network.shell.get_input_embeddings()

        def tap(module: torch.nn.Module, args: object, output: torch.Tensor) -> torch.Tensor:
            rows.append(output.requires_grad_())
            return output

        with network.front(network.weights) as embed, table.register_forward_hook(tap):
            (gradient,) = torch.autograd.grad(embed(self.tokens), rows, gradient)
        flat = gradient.flatten(0, 1) * getattr(table, "embed_scale", 1)
        covariances = {EMBEDDING: outer_sum(flat, flat)}
        covariances[network.head_name] = head + covariances.get(network.head_name, 0)
        self._save(EMBEDDING_AND_HEAD, covariances)
        if self._measuring:
            for name, covariance in covariances.items():
                self._add_sensitivity(name, InputCovariance(covariance), 1)

    def _add_sensitivity(self, name: str, hessian: InputCovariance, weight: float) -> None:
        """`hessian` holds a mean over tokens whose weights add up to `weight`. The experts of a tensor add up."""
        feedback, share = hessian.feedback(1), weight / (2 * self.tokens.numel())
        alone, with_feedback = self.sensitivities.get(name, (0, 0))
        self.sensitivities[name] = Sensitivity(
            alone + share * feedback.importance, with_feedback + share * feedback.pivots
        )


def _squared_norms(gradient: torch.Tensor) -> torch.Tensor:
    return torch.cat([slab.float().square().sum(-1) for slab in gradient.flatten(0, -2).split(_SLAB_TOKENS)])


def _take_columns(matrix: torch.Tensor, wanted: torch.Tensor) -> torch.Tensor:
    if (wanted.diff() == 1).all():
        return matrix[:, int(wanted[0]) : int(wanted[-1]) + 1]
    return matrix[:, wanted]
