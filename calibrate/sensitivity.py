"""What an error in each column of a layer's matrices costs, by which a size target chooses their types."""

from collections.abc import Iterable, Mapping
from typing import TypeAlias

import torch

from ..run.experts import Experts
from ..run.hollow import Group, HollowLayer
from .backward import Key, Statistics
from .rounders import Rounder
from .rounding import InputCovariance, row_gain
from .store import Store
from .sums import OuterSum, weighted

Costs: TypeAlias = dict[str, torch.Tensor]
"""By tensor: the two rows of its `Sensitivity`, as sums over tokens."""


class SensitivityMeter:
    """Sums each group's H as the micro-batches pass. Experts are too many for that, so their inputs wait on disk."""

    def __init__(self, layer: HollowLayer, store: Store, batches: int) -> None:
        self._layer, self._store, self._batches = layer, store, batches
        groups = (step for step in layer.steps if isinstance(step, tuple))
        self._sums = {group: OuterSum(group[0].parameter.shape[1], store.device) for group in groups}

    def observe(self, group: Group, batch: int, inputs: torch.Tensor, weights: torch.Tensor) -> None:
        if group in self._sums:
            self._sums[group].add(weighted(inputs, weights))
        else:
            self._store["sample", *group[0].key, batch] = weighted(inputs, weights)

    def costs(self, found: Statistics, totals: Mapping[Key, float], rounder: Rounder) -> Costs:
        gains = {name: row_gain(blocks) for name, blocks in found["outputs"].items()}

        def of_group(group: Group, total: OuterSum) -> Costs:
            if group[0].key not in found["token_weights"]:
                return {}
            mean = total.total().div_(found["token_weights"][group[0].key].sum().clamp(min=1e-30))
            costs = column_costs(InputCovariance(mean))
            keys = [part[:2] for site in group for part in site.parts if part[:2] in totals]
            return {name: costs * gains.get(name, 1) * totals[name, expert] for name, expert in keys}

        def of_expert(experts: Experts, expert: int) -> Costs:
            costs: Costs = {}
            for site in (experts.up[expert], experts.down[expert]):
                total = OuterSum(site.parameter.shape[1], self._store.device)
                for key in (("sample", *site.key, batch) for batch in range(self._batches)):
                    if key in self._store:
                        total.add(self._store[key])
                costs |= of_group((site,), total)
            return costs

        parts = [of_group(group, self._sums.pop(group)) for group in list(self._sums)]
        for step in self._layer.steps:
            if isinstance(step, Experts):
                parts += rounder.side_by_side(lambda experts, e, _: of_expert(experts, e), step)
        return _added(parts)


def column_costs(hessian: InputCovariance) -> torch.Tensor:
    feedback = hessian.feedback(1)
    return torch.stack([torch.from_numpy(feedback.importance), torch.from_numpy(feedback.pivots)])


def _added(parts: Iterable[Costs]) -> Costs:
    """The experts of a tensor add up."""
    total: Costs = {}
    for part in parts:
        total |= {name: costs + total.get(name, 0) for name, costs in part.items()}
    return total
