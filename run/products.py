"""Intercepts the matrix multiplications of a layer that transformers' own code runs."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass, field
from functools import cache
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from torch.nn import functional
from torch.overrides import TorchFunctionMode

from .binding import Part

_MATMULS = (torch.matmul, torch.Tensor.matmul, torch.Tensor.__matmul__)
_TOPKS = (torch.topk, torch.Tensor.topk)


@dataclass(frozen=True, eq=False)
class Site:
    """A matrix that transformers multiplies by, and the GGUF matrices that it holds."""

    parameter: torch.Tensor
    """(outputs, inputs), as transformers holds it. In a hollow layer it has no values."""
    parts: tuple[Part, ...]
    order: NDArray[np.intp] | None = None
    """The order in which the GGUF has the inputs, if that differs."""

    def reordered(self, inputs: torch.Tensor) -> torch.Tensor:
        return inputs if self.order is None else inputs[..., torch.from_numpy(self.order)]

    @property
    def key(self) -> tuple[str, int]:
        return self.parts[0][:2]


Multiply = Callable[[Site, torch.Tensor], torch.Tensor]


@dataclass
class Routing:
    """Collects a run's top-k choices. Any that it holds already are imposed, so that experts see the same tokens."""

    choices: list[torch.Tensor] = field(default_factory=list)
    position: int = 0

    def choose(self, scores: torch.Tensor, best: Any) -> Any:
        if self.position == len(self.choices):
            self.choices.append(best.indices)
        chosen = self.choices[self.position]
        self.position += 1
        return torch.return_types.topk((scores.gather(-1, chosen), chosen))


class MatmulInterceptor(TorchFunctionMode):
    """Calls `multiply` with a site and its inputs, in place of torch's product."""

    def __init__(self, sites: Iterable[Site], multiply: Multiply, routing: Routing | None = None) -> None:
        super().__init__()
        self._sites = {_identity(site.parameter): site for site in sites}
        self._multiply = multiply
        self._routing = routing

    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        kwargs = kwargs or {}
        if func in _TOPKS and self._routing:
            return self._routing.choose(args[0], func(*args, **kwargs))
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
        return outputs if bias is None else outputs + bias


def _identity(weight: torch.Tensor) -> tuple[object, ...]:
    return weight.data_ptr(), weight.shape, weight.stride()


def in_compute_dtype(values: torch.Tensor) -> torch.Tensor:
    """In the dtype that calibration multiplies in: bfloat16 where the device is several times faster with it."""
    return values.to(compute_dtype(values.device))


@cache
def compute_dtype(device: torch.device) -> torch.dtype:
    if device.type == "cuda":
        return torch.bfloat16 if torch.cuda.is_bf16_supported(including_emulation=False) else torch.float32
    abilities = torch.cpu.get_capabilities() if device.type == "cpu" else {}
    return torch.bfloat16 if abilities.get("avx512_bf16") or abilities.get("amx_bf16") else torch.float32
