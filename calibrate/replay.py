"""Runs a layer up to one step after another, without computing the earlier products again.

A matrix can be rounded only when the whole text has reached it, and no micro-batch can pass it before that. So each
micro-batch runs the layer once for each step. Any module that an earlier run finished gives its output from disk,
unless it also leaves keys and values for later layers.
"""

from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from functools import partial
from typing import Any

from ..run.handover import shares_keys_and_values
from ..run.hollow import HollowLayer, replacing_forward
from ..run.products import Routing
from .store import Store


class Reached(Exception):
    """Ends a run at the step that it was for."""


class Replay:
    def __init__(self, layer: HollowLayer, store: Store) -> None:
        self._layer, self._store = layer, store
        self._last_steps = {
            ".".join(path[:length]): number
            for number, step in enumerate(layer.steps)
            for path in (name.split(".") for name in layer.parameters_of(step))
            for length in range(len(path))
        }
        """By module, with "" for the layer: the last step that it takes part in."""
        self._finished: set[tuple[str, int]] = set()

    @contextmanager
    def before(self, step: int, batch: int, routing: Routing) -> Iterator[None]:
        """For a run that goes as far as `step`, or to the end if there is no such step."""

        def forward(name: str, compute: Callable[..., Any], *args: Any, **kwargs: Any) -> Any:
            if (name, batch) in self._finished:
                result, routing.position = self._store["output", name, batch]
                return result
            result = compute(*args, **kwargs)
            if step < len(self._layer.steps):
                self._store["output", name, batch] = result, routing.position
                self._finished.add((name, batch))
            return result

        with ExitStack() as stack:
            for name, last in self._last_steps.items():
                is_outermost = name and last < step <= self._last_steps[name.rpartition(".")[0]]
                module = self._layer.module.get_submodule(name)
                if (is_outermost or (name, batch) in self._finished) and not shares_keys_and_values(module):
                    stack.enter_context(replacing_forward(module, partial(forward, name, module.forward)))
            yield
