"""Intercepts the matrix multiplications of a layer that transformers' own code runs."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass
from functools import cache, cached_property
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from torch.nn import functional
from torch.overrides import TorchFunctionMode

from ..formats.slabs import slabs
from .binding import Part

_MATMULS = (torch.matmul, torch.Tensor.matmul, torch.Tensor.__matmul__)
_TOPKS = (torch.topk, torch.Tensor.topk)
_SLAB_TOKENS = 1024


@dataclass(frozen=True, eq=False)
class Site:
    """A matrix that transformers multiplies by, and the GGUF matrices that it holds."""

    parameter: torch.Tensor
    """(outputs, inputs), as transformers holds it."""
    parts: tuple[Part, ...]
    is_expert: bool = False
    order: NDArray[np.intp] | None = None
    """The order in which the GGUF has the inputs, if that differs."""

    @cached_property
    def weight(self) -> torch.Tensor:
        return self.reordered(self.parameter)

    def reordered(self, inputs: torch.Tensor) -> torch.Tensor:
        return inputs if self.order is None else inputs[..., torch.from_numpy(self.order)]

    @property
    def key(self) -> tuple[str, int]:
        return self.parts[0][:2]


Multiply = Callable[[Site, torch.Tensor], torch.Tensor]


class MatmulInterceptor(TorchFunctionMode):
    """Calls `multiply` with a site and its inputs, in place of torch's product.

    `routing` collects the router's top-k choices. If it holds some already they are imposed, so that each expert sees
    the same tokens as in the run that made them.
    """

    def __init__(
        self,
        sites: Iterable[Site],
        multiply: Multiply,
        routing: list[torch.Tensor] | None = None,
    ) -> None:
        super().__init__()
        self._sites = {_identity(site.parameter): site for site in sites}
        self._multiply = multiply
        self._routing = [] if routing is None else routing
        self._choices = 0

    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        kwargs = kwargs or {}
        if func in _TOPKS:
            return self._route(args[0], func(*args, **kwargs))
        if func in _MATMULS and (site := self._sites.get(_identity(args[0]))):  # as Mamba projects its time step
            return self._multiply(site, site.reordered(args[1].mT)).float().mT
        if func is functional.linear and len(args) > 1:
            inputs, weight, bias = (*args, kwargs.get("bias"))[:3]
        elif func is torch.addmm and not kwargs:
            inputs, weight, bias = args[1], args[2].mT, args[0]
        elif func in _MATMULS and args[1].ndim == 2:
            inputs, weight, bias = args[0], args[1].mT, None
        else:
            return func(*args, **kwargs)
        if (site := self._sites.get(_identity(weight))) is None:
            return func(*args, **kwargs)
        outputs = self._multiply(site, site.reordered(inputs)).float()
        return outputs if bias is None else outputs.add_(bias)

    def _route(self, scores: torch.Tensor, best: Any) -> Any:
        if self._choices == len(self._routing):
            self._routing.append(best.indices)
        chosen = self._routing[self._choices]
        self._choices += 1
        return torch.return_types.topk((scores.gather(-1, chosen), chosen))


def _identity(weight: torch.Tensor) -> tuple[object, ...]:
    return weight.data_ptr(), weight.shape, weight.stride()


def in_compute_dtype(values: torch.Tensor) -> torch.Tensor:
    """In the dtype that calibration multiplies in: bfloat16 where the device is several times faster with it."""
    return values.to(_compute_dtype(values.device))


@cache
def _compute_dtype(device: torch.device) -> torch.dtype:
    if device.type == "cuda":
        return torch.bfloat16 if torch.cuda.is_bf16_supported(including_emulation=False) else torch.float32
    abilities = torch.cpu.get_capabilities() if device.type == "cpu" else {}
    return torch.bfloat16 if abilities.get("avx512_bf16") or abilities.get("amx_bf16") else torch.float32


def site_linear(site: Site, inputs: torch.Tensor) -> torch.Tensor:
    return functional.linear(in_compute_dtype(inputs), in_compute_dtype(site.weight))


def outer_sum(left: torch.Tensor, right: torch.Tensor, weights: torch.Tensor | None = None) -> torch.Tensor:
    """The sum over tokens of `weight * outer(left, right)`. In slabs, so that it accumulates in float32."""
    total = torch.zeros(left.shape[1], right.shape[1], device=left.device)
    for slab in (each.rows for each in slabs(len(left), 1, _SLAB_TOKENS)):
        if weights is None:
            first, second = in_compute_dtype(left[slab]), in_compute_dtype(right[slab])
        else:
            # Each side takes half the weight, so that a covariance stays symmetric and positive.
            root = in_compute_dtype(weights[slab, None].sqrt())
            first = in_compute_dtype(left[slab]) * root
            second = first if right is left else in_compute_dtype(right[slab]) * root
        total += first.T @ second
    return total
