"""A layer that holds none of its matrices. Its code is transformers', and its products are the caller's."""

from collections import Counter
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager
from functools import partial
from typing import Any, TypeAlias

import torch
from torch import nn
from torch.nn import functional
from torch.overrides import handle_torch_function

from .attention import attend
from .experts import Experts, has_experts_interface, up_name
from .products import MatmulInterceptor, Multiply, Routing, Site, in_compute_dtype

Group: TypeAlias = tuple[Site, ...]
"""Sites that are given the same input, one after another."""
Step: TypeAlias = Group | Experts
Mix: TypeAlias = Callable[[Experts, torch.Tensor, torch.Tensor, torch.Tensor], torch.Tensor]
"""Stands for a module of experts: takes its (tokens, width) inputs, the chosen experts and their routing weights."""


class HollowLayer:
    """`sites` are by the name of their parameter within the layer. `probe` runs the layer on a token or two."""

    def __init__(
        self,
        module: nn.Module,
        sites: Mapping[str, Sequence[Site]],
        run: Callable[[torch.Tensor], torch.Tensor],
        probe: Callable[[], object],
    ) -> None:
        self.module, self._run = module, run
        self._experts = list(_experts_in(module, sites))
        self._names = {own[0]: name for name, own in sites.items() if module.get_parameter(name).ndim == 2}
        self._sites = list(self._names)
        self.steps = self._trace(probe)
        """The layer's products, in the order in which it computes them."""
        self._sites = [site for step in self.steps if isinstance(step, tuple) for site in step]
        self.unmultiplied = sites.keys() - {name for step in self.steps for name in self.parameters_of(step)}
        """The parameters that the layer uses in some other way, and so must hold."""

    def run(self, hidden: torch.Tensor, multiply: Multiply, mix: Mix, routing: Routing) -> torch.Tensor:
        """`multiply` gets its inputs in the compute dtype."""
        latest: list[torch.Tensor] = []

        def casting_once(site: Site, inputs: torch.Tensor) -> torch.Tensor:
            if not latest or inputs is not latest[0]:
                latest[:] = inputs, in_compute_dtype(inputs)
            return multiply(site, latest[1])

        with self._intercepting(casting_once, mix, routing):
            return self._run(hidden)

    def parameters_of(self, step: Step) -> list[str]:
        if isinstance(step, Experts):
            return [f"{step.name}.{name}" for name in (up_name(step.module), "down_proj")]
        return [self._names[site] for site in step]

    def _trace(self, probe: Callable[[], object]) -> list[Step]:
        calls: list[tuple[torch.Tensor, list[Site] | Experts]] = []

        def multiply(site: Site, inputs: torch.Tensor) -> torch.Tensor:
            if calls and calls[-1][0] is inputs and isinstance(group := calls[-1][1], list):
                group.append(site)
            else:
                calls.append((inputs, [site]))
            return inputs.new_zeros(*inputs.shape[:-1], len(site.parameter))

        def mix(experts: Experts, hidden: torch.Tensor, *_: torch.Tensor) -> torch.Tensor:
            calls.append((hidden, experts))
            return torch.zeros_like(hidden)

        with self._intercepting(multiply, mix, Routing()):
            probe()
        uses = Counter(site for _, call in calls if isinstance(call, list) for site in call)
        steps = [
            tuple(site for site in call if uses[site] == 1) if isinstance(call, list) else call for _, call in calls
        ]
        return [step for step in steps if len(step)]

    @contextmanager
    def _intercepting(self, multiply: Multiply, mix: Mix, routing: Routing) -> Iterator[None]:
        def forward(experts: Experts, *args: torch.Tensor, **kwargs: torch.Tensor) -> Any:
            # By way of the interceptor, which then stands aside until `mix` returns.
            return handle_torch_function(mix, (), experts, *args, *kwargs.values())

        with ExitStack() as stack:
            for experts in self._experts:
                stack.enter_context(replacing_forward(experts.module, partial(forward, experts)))
            with _Interceptor(self._sites, multiply, routing):
                yield


class _Interceptor(MatmulInterceptor):
    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        if func is functional.scaled_dot_product_attention and len(args) == 3:
            return attend(*args, **kwargs or {})
        return super().__torch_function__(func, types, args, kwargs)


def stand_in(shape: torch.Size, device: torch.device) -> torch.Tensor:
    """It takes no memory, its strides tell it from its transpose, and any use of its values gives NaN."""
    return torch.full((shape[-2], 1), torch.nan, device=device).expand(shape)


@contextmanager
def replacing_forward(module: nn.Module, forward: Callable[..., Any]) -> Iterator[None]:
    earlier = module.forward
    module.forward = forward
    try:
        yield
    finally:
        module.forward = earlier


def _experts_in(layer: nn.Module, sites: Mapping[str, Sequence[Site]]) -> Iterator[Experts]:
    for name, module in layer.named_modules():
        up, down = (sites.get(f"{name}.{projection}") for projection in (up_name(module), "down_proj"))
        if has_experts_interface(module) and up and down and up[0].order is None and down[0].order is None:
            yield Experts(name, module, up, down)
