"""The checkpoint's tensors as the parameters of transformers' model, by its own renamings and conversions."""

from collections.abc import Callable, Mapping
from copy import deepcopy
from functools import lru_cache, partial
from typing import Any, NamedTuple

import torch
from transformers import core_model_loading as loading
from transformers.conversion_mapping import get_model_conversion_mapping

from ...formats.slabs import slabs
from ...formats.tensors import Tensor
from ...quant.types import TensorType


class _Input(NamedTuple):
    """A stored tensor that goes into a parameter."""

    key: str
    pattern: str | None
    """That of the conversion which takes it; None if it is only renamed."""


class Weights:
    """Reads parameters as float32, and keeps none. The caller may change what it gets."""

    def __init__(self, model: Any, tensors: Mapping[str, Tensor]) -> None:
        self._model, self._tensors = model, tensors
        transforms = get_model_conversion_mapping(model)
        renamings = [each for each in transforms if isinstance(each, loading.WeightRenaming)]
        converters = [each for each in transforms if isinstance(each, loading.WeightConverter)]
        self._converters = {pattern: each for each in converters for pattern in each.source_patterns}
        self._inputs: dict[str, list[_Input]] = {}
        self._made_with: dict[str, str] = {}
        """A conversion may make several parameters, and goes by the name of the first."""
        slots, prefix = model.state_dict(), model.base_model_prefix
        for key in sorted(map(self._unpacked_name, tensors), key=loading.dot_natural_key):
            name, pattern = loading.rename_source_key(key, renamings, converters, prefix, slots)
            if name not in slots and key in slots:
                name, pattern = key, None
            self._inputs.setdefault(name, []).append(_Input(key, pattern))
            targets = self._converters[pattern].target_patterns if pattern else [name]
            self._made_with |= {name.replace(targets[0], target): name for target in targets}
        # A layer's experts are asked for in turn, from two or three parameters.
        self._recent = lru_cache(3)(self.read)

    def __contains__(self, name: str) -> bool:
        return name in self._made_with

    def read(self, name: str) -> torch.Tensor:
        return self._convert(name, self._inputs[self._made_with[name]])

    def read_expert(self, name: str, expert: int) -> torch.Tensor:
        """One matrix of a stack, without the others wherever the checkpoint's layout allows that."""
        inputs = self._inputs[self._made_with[name]]
        if (pattern := inputs[0].pattern) is None:
            return self._load(inputs[0].key, expert)
        if all(map(_keeps_experts_apart, (steps := self._converters[pattern].operations)[1:])) and _stacks(steps[0]):
            lists = [
                [each for each in inputs if each.pattern == one] for one in self._converters[pattern].source_patterns
            ]
            return self._convert(name, [each[expert] for each in lists])[0]
        return self._recent(name)[expert].clone()

    def _convert(self, name: str, inputs: list[_Input]) -> torch.Tensor:
        if (pattern := inputs[0].pattern) is None:
            return self._load(inputs[0].key)
        converter: Any = deepcopy(self._converters[pattern])
        for each in inputs:
            load: Callable[[], torch.Tensor] = partial(self._load, each.key)
            converter.add_tensor(self._made_with[name], each.key, each.pattern, load)
        made = converter.convert(self._made_with[name], model=self._model, config=self._model.config)[name]
        return torch.as_tensor(made[0] if isinstance(made, list) else made).contiguous()

    def _load(self, key: str, expert: int | None = None) -> torch.Tensor:
        if (tensor := self._tensors.get(key)) and tensor.type == TensorType.I64:  # a table of hashes or of experts
            return torch.tensor(tensor.rows(0, tensor.row_count)).view(torch.int64).reshape(tensor.shape)
        if tensor:
            return _floats(tensor, expert)
        from transformers.integrations.mxfp4 import convert_moe_packed_tensors

        blocks, scales = (_bytes(self._tensors[f"{key}_{part}"], expert) for part in ("blocks", "scales"))
        unpacked: torch.Tensor = convert_moe_packed_tensors(blocks, scales, dtype=torch.float32)
        return unpacked if expert is None else unpacked[0]

    def _unpacked_name(self, key: str) -> str:
        """MXFP4 keeps a parameter as NAME_blocks and NAME_scales."""
        stem = key.removesuffix("_blocks")
        return stem if f"{stem}_scales" in self._tensors else key


def _stacks(step: object) -> bool:
    return isinstance(step, loading.MergeModulelist) and step.dim == 0


def _keeps_experts_apart(step: object) -> bool:
    return isinstance(step, loading.Concatenate) and step.dim > 0


def _floats(tensor: Tensor, expert: int | None) -> torch.Tensor:
    first, count = _span(tensor, expert)
    values = torch.empty(count, tensor.columns)
    for slab in slabs(count, tensor.columns):
        values.numpy()[slab.rows] = tensor.values(first + slab.start, first + slab.stop)
    return values.reshape(tensor.shape if expert is None else tensor.shape[1:])


def _bytes(tensor: Tensor, expert: int | None) -> torch.Tensor:
    first, count = _span(tensor, expert)
    return torch.tensor(tensor.rows(first, first + count)).reshape(-1, *tensor.shape[1:])


def _span(tensor: Tensor, expert: int | None) -> tuple[int, int]:
    """The first row, and how many there are."""
    if expert is None:
        return 0, tensor.row_count
    count = tensor.row_count // tensor.shape[0]
    return expert * count, count
