"""LoRA on stacked MoE experts (target_parameters). PEFT saves one pair, and does not record for which parameter."""

from collections.abc import Iterator, Mapping, Sequence
from itertools import count, takewhile
from typing import Any, NamedTuple

from ...formats import views
from ...formats.tensors import Shape, Tensor
from ...quant.types import TensorType
from ..mapping.mxfp4 import Blocks
from ..mapping.rules import Rename
from .adapter import Adapter, BaseNames, LoraPair
from .updates import Update

# The parameters in which transformers stacks experts, and the names of their parts where they are stored one by one.
STACKED = {"gate_up_proj": (("gate_proj", "up_proj"), ("w1", "w3")), "down_proj": (("down_proj",), ("w2",))}
# Since PEFT 0.19.1, `b @ a` has an output in each row. In 0.19.0 it is flipped, and before that it is the transpose of
# an expert's stored matrix. Versions that record no number (before 0.18) met only stacks that are input-first.
_ALWAYS_FLIPPED = (0, 19, 0)


def is_input_first(config: Mapping[str, Any]) -> bool:
    """Whether stacks of experts are (experts, inputs, outputs), which transformers calls `is_transposed`."""
    return config.get("model_type") == "gpt_oss"


class _Stack(NamedTuple):
    """One of the base model's parameters: a single tensor, or for each expert the tensors that make up its rows."""

    parameter: str
    shape: Shape
    """Experts, outputs and inputs."""
    names: str | list[list[str]]


class Experts:
    def __init__(
        self,
        adapter: Adapter,
        pairs: list[LoraPair],
        tensors: Mapping[str, Tensor],
        renames: Sequence[Rename],
        input_first: bool,
    ) -> None:
        self._adapter = adapter
        self._tensors = tensors
        self._names = BaseNames(tensors, renames)
        self._input_first = input_first
        self._flipped = self._are_flipped(pairs)

    def updates(self, pair: LoraPair) -> dict[str, list[Update]]:
        """For each tensor that the pair adapts, the update of every matrix in it, with an output in each row."""
        if len(fitting := self._fitting(pair, self._flipped)) != 1:
            raise self._adapter.mismatch(pair.module, "fits no matrix of the base model")
        (stack,) = fitting
        updates = self._split(pair, stack)
        if isinstance(stack.names, str):
            return {stack.names: updates}
        step = stack.shape[1] // len(stack.names[0])
        return {
            name: [update.of_rows(place * step, (place + 1) * step)]
            for own, update in zip(stack.names, updates, strict=True)
            for place, name in enumerate(own)
        }

    def _are_flipped(self, pairs: list[LoraPair]) -> bool:
        """The shapes tell which way PEFT turned the factors. Where all are square, its version does."""
        for pair in pairs:
            if bool(self._fitting(pair, False)) != (flipped := bool(self._fitting(pair, True))):
                return flipped
        version = self._adapter.settings.peft_version
        if version is None or version > _ALWAYS_FLIPPED:
            return False
        return version == _ALWAYS_FLIPPED or not self._input_first

    def _fitting(self, pair: LoraPair, flipped: bool) -> list[_Stack]:
        shape = (pair.b.shape[0], pair.a.shape[1])[:: -1 if flipped else 1]
        return [stack for stack in self._stacks(pair.module) if stack.shape[1:] == shape]

    def _stacks(self, module: str) -> Iterator[_Stack]:
        for parameter, namings in STACKED.items():
            if (name := self._names.find(f"{module}.{parameter}")) and len(shape := self._tensors[name].shape) == 3:
                yield _Stack(parameter, (shape[0], shape[2], shape[1]) if self._input_first else shape, name)
            for parts in namings:
                numbered = ([self._names.find(f"{module}.{n}.{part}.weight") or "" for part in parts] for n in count())
                if experts := list(takewhile(all, numbered)):
                    first = self._tensors[experts[0][0]]
                    yield _Stack(parameter, (len(experts), first.row_count * len(parts), first.columns), experts)

    def _split(self, pair: LoraPair, stack: _Stack) -> list[Update]:
        """Experts follow one another in the rows of `a`, and take turns in the columns of `b`."""
        experts = stack.shape[0]
        if not experts or pair.a.shape[0] % experts:
            raise self._adapter.mismatch(pair.module, f"is not for {experts} experts")
        rank = pair.a.shape[0] // experts
        a = views.reshape(pair.a, (experts, rank, pair.a.columns))
        b = views.reshape(pair.b, (pair.b.shape[0], rank, experts))
        scale = self._adapter.settings.scale(f"{pair.module}.{stack.parameter}", rank)
        updates = [Update(matrix(b, 2, number), matrix(a, 0, number), scale) for number in range(experts)]
        return [update.transposed() for update in updates] if self._flipped else updates


def unpack_mxfp4(tensors: dict[str, Tensor], module: str) -> None:
    """Gives gpt-oss's packed experts the names and shapes of floats. Those left unadapted keep their blocks."""
    for name in (f"{module}.{parameter}" for parameter in STACKED):
        codes, scales = tensors.get(f"{name}_blocks"), tensors.get(f"{name}_scales")
        # The family reports parts that do not fit.
        if not (codes and scales and codes.type is scales.type is TensorType.I8):
            continue
        if len(scales.shape) == 3 and codes.shape == (*scales.shape, TensorType.MXFP4.block_size // 2):
            del tensors[f"{name}_blocks"], tensors[f"{name}_scales"]
            shape = (*scales.shape[:-1], scales.columns * TensorType.MXFP4.block_size)
            tensors[name] = views.swapaxes(Blocks(TensorType.MXFP4, shape, codes, scales), 1, 2)


def matrix(stack: Tensor, axis: int, number: int) -> Tensor:
    part = views.narrow(stack, axis, number, number + 1)
    return views.reshape(part, (*stack.shape[:axis], *stack.shape[axis + 1 :]))
