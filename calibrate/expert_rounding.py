"""Corrects and rounds a module of experts, one expert at a time, each with all of its tokens."""

from collections.abc import Sequence
from itertools import accumulate, count

import torch

from ..run.experts import Experts, Route
from ..run.products import Site
from .backward import Key, Statistics, sample_size
from .correction import Original, Regression
from .heap import release_after
from .matrices import Rows, read_matrix
from .rounders import Gradients, Rounder
from .scratch import Scratch
from .store import Store
from .sums import priority_sample

_SLAB_TOKENS = 1024


class ExpertRounding:
    """The module's inputs are in the store, under `actual` and, if experts are to be corrected, under `original`."""

    def __init__(
        self,
        experts: Experts,
        routed: Sequence[tuple[torch.Tensor, torch.Tensor]],
        store: Store,
        source: Rows,
        scratch: Scratch,
    ) -> None:
        """`routed` has the chosen experts and their routing weights, for each micro-batch."""
        self._experts, self._store, self._source, self._scratch = experts, store, source, scratch
        self._gates = [gates for _, gates in routed]
        self._routes = list(zip(*(experts.routes(chosen) for chosen, _ in routed), strict=True))
        self._starts = [list(accumulate((len(route.tokens) for route in own), initial=0)) for own in self._routes]

    @property
    def unreached(self) -> list[Key]:
        idle = [expert for expert, starts in enumerate(self._starts) if not starts[-1]]
        sites = [site for expert in idle for site in (self._experts.up[expert], self._experts.down[expert])]
        return [part[:2] for site in sites for part in site.parts if part.name in self._scratch.types]

    def round(self, expert: int, found: Statistics, gradients: Gradients, rounder: Rounder) -> None:
        """Also stores the outputs that the rounded expert gives."""
        experts, scratch = self._experts, self._scratch
        up, down = experts.up[expert], experts.down[expert]
        inputs = self._gathered("actual", expert)
        kept, weights = self._sample(expert, found)
        corrects = len(inputs) > 0 and ("original", experts.name, 0) in self._store
        original = self._gathered("original", expert)[kept] if corrects else None

        def fit(site: Site, actual: torch.Tensor, original: torch.Tensor | None) -> torch.Tensor:
            regression = Regression((site,), self._source, len(kept))
            regression.add(actual[kept], weights[site.key], None if original is None else Original(original, {}), 0.5)
            rounder.round(regression.targets(scratch.types), gradients, scratch)
            return read_matrix(site, scratch.values)

        def activated(inputs: torch.Tensor, matrix: torch.Tensor) -> torch.Tensor:
            slabs = inputs.split(_SLAB_TOKENS)
            return torch.cat([experts.activate(experts.project_up(expert, slab, matrix)) for slab in slabs])

        activations = activated(inputs, fit(up, inputs, original))
        if original is not None:
            original = activated(original, read_matrix(up, self._source))
        outputs = experts.project_down(expert, activations, fit(down, activations, original))
        self._store["expert", experts.name, expert] = outputs
        release_after(expert)

    def output(self, batch: int, chosen: torch.Tensor, gates: torch.Tensor) -> torch.Tensor:
        """The module's, once every expert is rounded."""

        def outputs_of(expert: int, route: Route) -> torch.Tensor:
            start, stop = self._starts[expert][batch : batch + 2]
            outputs: torch.Tensor = self._store.mapped(("expert", self._experts.name, expert))
            return outputs[start:stop]

        return self._experts.combine(chosen, gates, outputs_of)

    def _gathered(self, model: str, expert: int) -> torch.Tensor:
        batches = (self._store.mapped((model, self._experts.name, batch)) for batch in count())
        pairs = zip(self._routes[expert], batches, strict=False)
        return torch.cat([inputs.index_select(0, route.tokens) for route, inputs in pairs])

    def _sample(self, expert: int, found: Statistics) -> tuple[torch.Tensor, dict[Key, torch.Tensor]]:
        """The backward pass's; or else one that is weighted by the routing weights alone."""
        up, down = self._experts.up[expert], self._experts.down[expert]
        if up.key in found["samples"]:
            return found["samples"][up.key], found["token_weights"]
        gates = torch.cat([own[route] for own, route in zip(self._gates, self._routes[expert], strict=True)])
        kept, weights = priority_sample(gates.float().square(), sample_size(len(gates), up.parameter.shape[1]), expert)
        return kept, dict.fromkeys((up.key, down.key), weights)
