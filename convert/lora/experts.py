"""Updates of stacked experts. PEFT gives them one pair of factors, and does not record for which parameter."""

from collections.abc import Iterator, Mapping
from itertools import count, takewhile

from ...formats import views
from ...formats.tensors import Tensor
from .adapter import Adapter, BaseNames, Pair
from .updates import Update

# The parameters in which transformers stacks experts, and the names of their parts where they are stored one by one.
_STACKED = {"gate_up_proj": (("gate_proj", "up_proj"), ("w1", "w3")), "down_proj": (("down_proj",), ("w2",))}


def expert_updates(
    adapter: Adapter, pair: Pair, tensors: Mapping[str, Tensor], names: BaseNames
) -> dict[str, list[Update]]:
    """For each tensor of the base model that the pair's shape fits, the update of every matrix in it."""
    ways = [way for parameter in _STACKED for way in _ways(adapter, pair, parameter, tensors, names)]
    if len(ways) != 1:
        raise adapter.misfit(pair.module, "fits no matrix of the base model")
    return ways[0]


def _ways(
    adapter: Adapter, pair: Pair, parameter: str, tensors: Mapping[str, Tensor], names: BaseNames
) -> Iterator[dict[str, list[Update]]]:
    height, width = pair.b.shape[0], pair.a.shape[1]
    if (stack := names.find(f"{pair.module}.{parameter}")) and tensors[stack].shape[1:] == (height, width):
        yield {stack: _split(adapter, pair, parameter, tensors[stack].shape[0])}
    for parts in _STACKED[parameter]:
        numbered = ([names.find(f"{pair.module}.{n}.{part}.weight") or "" for part in parts] for n in count())
        experts = list(takewhile(all, numbered))
        if experts and tensors[experts[0][0]].shape == (height / len(parts), width):
            step = height // len(parts)
            yield {
                name: [update.of_rows(place * step, (place + 1) * step)]
                for own, update in zip(experts, _split(adapter, pair, parameter, len(experts)), strict=True)
                for place, name in enumerate(own)
            }


def _split(adapter: Adapter, pair: Pair, parameter: str, experts: int) -> list[Update]:
    """Experts follow one another in the rows of `a`, and take turns in the columns of `b`."""
    if not experts or pair.a.shape[0] % experts:
        raise adapter.misfit(pair.module, f"is not for {experts} experts")
    rank = pair.a.shape[0] // experts
    a = views.reshape(pair.a, (experts, rank, pair.a.columns))
    b = views.reshape(pair.b, (pair.b.shape[0], rank, experts))
    scale = adapter.settings.scale(f"{pair.module}.{parameter}", rank)
    return [Update(matrix(b, 2, number), matrix(a, 0, number), scale) for number in range(experts)]


def matrix(stack: Tensor, axis: int, number: int) -> Tensor:
    part = views.narrow(stack, axis, number, number + 1)
    return views.reshape(part, (*stack.shape[:axis], *stack.shape[axis + 1 :]))
