"""Where blocks of rows are rounded: on this machine's threads, or as Ray tasks."""

from collections import deque
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any, Self, TypeVar

import torch

from ..formats.sources import Bytes
from ..quant import codec, feedback
from ..quant.errors import GGUFSmithError
from ..quant.feedback import Feedback
from ..quant.threads import on_threads
from ..run.experts import Experts
from ..write.cluster import RETRIES, reporting_failures, result_of
from .correction import Target
from .rounding import OutputCovariance, RowBlock, row_blocks
from .scratch import Scratch

T = TypeVar("T")
R = TypeVar("R")
Gradients = Mapping[str, Sequence[OutputCovariance]]
"""By tensor: G for each of its `row_blocks`, where that is known."""

_INDEPENDENT_ROWS = 256
_SIDE_BY_SIDE_BYTES = 1 << 30


class Cluster:
    """`ray` is the module, once it is connected. A task writes nothing, so Ray may run it again or abandon it."""

    def __init__(self, ray: Any) -> None:
        self._ray, self._task = ray, ray.remote(num_cpus=1, max_retries=RETRIES)(_round_remotely)

    def round(self, tasks: Sequence[tuple[RowBlock, Feedback]]) -> Iterator[Bytes]:
        with reporting_failures(self._ray):
            distinct = {id(inputs): inputs for _, inputs in tasks}
            shared = {key: self._ray.put(inputs) for key, inputs in distinct.items()}
            flying = deque(self._task.remote(block, shared[id(inputs)]) for block, inputs in tasks)
            while flying:
                yield result_of(self._ray, flying.popleft())


@dataclass(frozen=True)
class Rounder:
    """The bytes do not depend on `threads`."""

    search: codec.Search
    quick: bool
    threads: int
    cluster: Cluster | None = None

    def round(self, targets: Iterable[Target], gradients: Gradients, scratch: Scratch) -> None:
        tasks = [task for target in targets for task in self._tasks(target, gradients.get(target.name), scratch)]
        results: Iterable[Bytes]
        if self.cluster:
            results = self.cluster.round(tasks)
        else:
            results = _map(lambda task: task[0].round(task[1]), tasks, self.threads, torch_threads=1)
        for (block, _), encoded in zip(tasks, results, strict=True):
            scratch.write(block.name, block.first_row, encoded)

    def side_by_side(self, work: Callable[[Experts, int, Self], R], experts: Experts) -> list[R]:
        """Works on as many experts at once as memory allows. Each gets a rounder with its share of the threads."""
        room = experts_at_once(len(experts), *experts.up[0].parameter.shape)
        at_once = room if self.cluster else min(room, self.threads)
        share = replace(self, threads=self.threads // at_once or 1)
        own_threads = torch.get_num_threads() // room or 1
        return _map(lambda expert: work(experts, expert, share), range(len(experts)), at_once, own_threads)

    def _tasks(
        self, target: Target, gradients: Sequence[OutputCovariance] | None, scratch: Scratch
    ) -> Iterator[tuple[RowBlock, Feedback]]:
        name, type, values = target.name, scratch.types[target.name], target.values.cpu().numpy()
        inputs = target.hessian.feedback(feedback.group_size(type))
        for number, rows in enumerate(row_blocks(len(values)) if gradients else _independent_rows(len(values))):
            outputs = gradients[number] if gradients else None
            first = target.first_row + rows.start
            yield RowBlock(name, first, values[rows], type, outputs, self.search, self.quick), inputs


def bytes_to_round(height: int, width: int) -> int:
    """The memory that a matrix takes while it is corrected and rounded: its H, the factors of that, and its values."""
    return 20 * width**2 + 24 * height * width


def experts_at_once(count: int, height: int, width: int) -> int:
    return max(1, min(count, _SIDE_BY_SIDE_BYTES // bytes_to_round(height, width)))


def _map(work: Callable[[T], R], items: Iterable[T], threads: int, torch_threads: int) -> list[R]:
    """On `threads` threads, in each of which torch has `torch_threads`. Left alone, each would take every core."""

    def limited(item: T) -> R:
        _set_torch_threads(torch_threads)
        return work(item)

    earlier = torch.get_num_threads()
    _set_torch_threads(torch_threads)
    try:
        return list(on_threads(limited, items, threads) if threads > 1 else map(limited, items))
    finally:
        _set_torch_threads(earlier)


def _set_torch_threads(count: int) -> None:
    """For this thread, and for those that start later."""
    if count != torch.get_num_threads():
        torch.set_num_threads(count)


def _independent_rows(count: int) -> list[slice]:
    return [slice(start, start + _INDEPENDENT_ROWS) for start in range(0, count, _INDEPENDENT_ROWS)]


def _round_remotely(block: RowBlock, inputs: Feedback) -> Bytes | Exception:
    """Returns a refusal instead of raising it, as Ray would wrap it in a traceback."""
    try:
        return block.round(inputs)
    except GGUFSmithError as error:
        return error
