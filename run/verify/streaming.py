"""transformers' model with no weights in it. Each is read when an operation uses it, and dropped afterwards.

So memory holds one matrix, or one expert's, and nothing needs to be known about how a model's layers are laid out.
"""

from collections.abc import Callable, Mapping, Sequence
from copy import deepcopy
from typing import Any, NamedTuple, Protocol

import torch
from torch import nn
from torch.overrides import TorchFunctionMode

from .check import CannotCheckError, one_line
from .dense import dense_modules, dense_tensors
from .source import Source
from .weights import Weights

MIN_COLUMNS = 32
"""No type rounds shorter rows. A narrower tensor of three axes is a convolution, and no stack of experts."""
# What can be asked of a parameter without its values.
_DESCRIPTIONS = {"shape", "size", "dim", "ndim", "numel", "dtype", "device", "is_floating_point", "requires_grad"}
_DESCRIPTIONS |= {"is_meta", "is_cuda", "layout", "__len__", "__hash__", "grad_fn"}
# By product: where its input and its weight stand among the arguments.
_PRODUCTS = {"linear": (0, 1), "matmul": (0, 1), "__matmul__": (0, 1), "addmm": (1, 2)}


class Piece(NamedTuple):
    """What is read at one time: a parameter, or one expert's part of it."""

    parameter: str
    expert: int | None = None
    is_lookup: bool = False
    """Whether it is used as a table of embeddings. A tied one is also used as the output head."""


class Rounding(Protocol):
    def of_weight(self, piece: Piece, values: torch.Tensor) -> torch.Tensor: ...

    def of_input(self, piece: Piece, values: torch.Tensor) -> torch.Tensor:
        """For the activations that the piece multiplies."""


class StreamedModel:
    def __init__(self, source: Source, auto_class: Any) -> None:
        self.module = _hollow(source, auto_class)
        self.weights = Weights(self.module, {**source.checkpoint.tensors, **dense_tensors(source)})
        _untie(self.module, self.weights)
        # Parameters are known by their identity, so they must outlive any part that a probe takes off the model.
        self._slots = slots = self.module.state_dict(keep_vars=True)
        # Of tied parameters, which are one object, the checkpoint may hold either.
        self.names = {id(slot): name for name, slot in slots.items() if isinstance(slot, nn.Parameter)}
        self.names |= {id(slot): name for name, slot in reversed(slots.items()) if name in self.weights}
        self.shapes = {name: slots[name].shape for name in self.names.values() if name in self.weights}

    def run(self, compute: Callable[[Any], torch.Tensor], rounding: Rounding) -> torch.Tensor:
        with torch.no_grad(), _Filling(self, rounding):
            return compute(self.module)


class _Filling(TorchFunctionMode):
    def __init__(self, model: StreamedModel, rounding: Rounding) -> None:
        super().__init__()
        self._model, self._rounding = model, rounding
        self._last: tuple[Piece, torch.Tensor] | None = None
        """The matrix that was read last, until it is multiplied, perhaps as a transposed view."""

    def __torch_function__(
        self, func: Any, types: object, args: Sequence[Any] = (), kwargs: Mapping[str, Any] | None = None
    ) -> Any:
        operation = func.__self__.__name__ if func.__name__ == "__get__" else func.__name__
        if operation in _DESCRIPTIONS:
            return func(*args, **kwargs or {})
        if operation == "__getitem__" and (name := self._model.names.get(id(args[0]))) and _is_one_matrix(*args):
            return self._read(Piece(name, int(args[1])))
        filled = [self._filled(each, operation == "embedding") for each in args]
        if self._last and (places := _PRODUCTS.get(operation)) and len(filled) > places[1]:
            (piece, values), (input, weight) = self._last, places
            if filled[weight].untyped_storage().data_ptr() == values.untyped_storage().data_ptr():
                filled[input], self._last = self._rounding.of_input(piece, filled[input]), None
        return func(*filled, **{key: self._filled(each) for key, each in (kwargs or {}).items()})

    def _filled(self, argument: Any, is_lookup: bool = False) -> Any:
        if type(argument) in (list, tuple):
            return type(argument)(map(self._filled, argument))
        if (name := self._model.names.get(id(argument))) is None:
            return argument
        if argument.ndim == 3 and min(argument.shape[1:]) >= MIN_COLUMNS and name in self._model.weights:
            return torch.stack([self._read(Piece(name, expert)) for expert in range(len(argument))])
        return self._read(Piece(name, is_lookup=is_lookup))

    def _read(self, piece: Piece) -> torch.Tensor:
        name, weights = piece.parameter, self._model.weights
        if name not in weights:
            raise CannotCheckError(f"the source has no tensor for transformers' parameter {name!r}")
        values = weights.read(name) if piece.expert is None else weights.read_expert(name, piece.expert)
        if values.ndim == 2:
            values = self._rounding.of_weight(piece, values)
            self._last = None if piece.is_lookup else (piece, values)
        return values


def _is_one_matrix(stack: torch.Tensor, index: object) -> bool:
    return stack.ndim == 3 and (type(index) is int or (isinstance(index, torch.Tensor) and index.ndim == 0))


def _untie(model: Any, weights: Weights) -> None:
    """transformers ties no two parameters that the checkpoint holds apart, as Flan-T5's does its embedding and head."""
    seen: set[int] = set()
    for name, slot in list(model.named_parameters(remove_duplicate=False)):
        if name in weights and id(slot) in seen:
            _replace(model, name, nn.Parameter(slot.data, False))
        elif name in weights:
            seen.add(id(slot))


def _replace(model: Any, name: str, parameter: nn.Parameter) -> None:
    owner, _, attribute = name.rpartition(".")
    setattr(model.get_submodule(owner), attribute, parameter)


def _hollow(source: Source, auto_class: Any) -> Any:
    def emptied(module: nn.Module, name: str, parameter: nn.Parameter) -> Any:
        return None if parameter.is_meta else nn.Parameter(parameter.to("meta"), requires_grad=False)

    config = deepcopy(source.config)
    # Only the plain attention applies a cap, and only the plain experts take one matrix at a time.
    is_capped = getattr(source.text_config, "attn_logit_softcapping", None)
    plain = {"experts_implementation": "eager"} | ({"attn_implementation": "eager"} if is_capped else {})
    try:
        # Unlike the meta device, this leaves real the buffers that follow from the config, such as RoPE's frequencies.
        with nn.modules.module.register_module_parameter_registration_hook(emptied):
            model = auto_class.from_config(config, dtype=torch.float32, trust_remote_code=False, **plain)
            for name, module in dense_modules(source).items():
                model.add_module(name, module)
    except Exception as error:
        raise CannotCheckError(f"transformers cannot build the source's model ({one_line(error)})") from None
    # A stand-in takes no memory, but lies on the CPU as its values will. One that was used unread would give NaN.
    slots = list(model.named_parameters(remove_duplicate=False))
    stand_ins = {id(slot): nn.Parameter(torch.tensor(torch.nan).expand(slot.shape), False) for _, slot in slots}
    for name, slot in slots:
        _replace(model, name, stand_ins[id(slot)])
    return model.eval()
