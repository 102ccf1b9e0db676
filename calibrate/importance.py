"""Measures an importance matrix: the sums of the squares of each matrix's inputs."""

import numpy as np
import torch
from torch.nn import functional

from ..formats.imatrix import Sums
from ..quant.errors import warn
from ..quant.threads import Progress
from ..run.latent import watching_latent_attention
from ..run.network import Network, in_batches
from ..run.products import MatmulInterceptor, Site


def measure_importance(network: Network, tokens: torch.Tensor, progress: Progress) -> dict[str, Sums]:
    entries: dict[str, Sums] = {}

    def observe(name: str, expert: int, inputs: torch.Tensor) -> None:
        if name not in entries:
            shape = (1, *network.tensors[name].shape)
            entries[name] = Sums(np.zeros((shape[-3], shape[-1])), np.zeros((shape[-3], 1)))
        flat = inputs.flatten(0, -2)
        entries[name].squares[expert] += flat.square().sum(0).cpu().numpy()
        entries[name].counts[expert] += len(flat)

    def multiply(site: Site, inputs: torch.Tensor) -> torch.Tensor:
        for name, expert, _ in site.parts:
            observe(name, expert, inputs)
        return functional.linear(inputs, site.reordered(site.parameter))

    batches = in_batches(tokens)
    network.prepare(batches)
    with network.front(network.weights) as embed:
        states = [embed(batch) for batch in batches]
    for index in range(len(network.layers)):
        progress("Measuring", index, len(network.layers))
        with network.layer(index, network.weights) as run:
            sites = network.sites(index, with_indexers=True)
            for number, hidden in enumerate(states):
                latent = watching_latent_attention(network.layers[index], index, network.tensors, observe)
                with MatmulInterceptor(sites, multiply), latent:
                    states[number] = run(hidden)
    progress("Measuring", len(network.layers), len(network.layers))
    if unreached := sum(int((entry.counts == 0).sum()) for entry in entries.values()):
        remedy = "a longer or more varied text would reach them"
        warn("imatrix-gap", "", f"{unreached} expert matrices saw no token", remedy)
    return entries
