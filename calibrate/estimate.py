"""What a calibration will take, from the shapes of the model's matrices. No weight is read."""

import math
import time
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from functools import cache

import torch

from ..architectures.roles import Role, is_quantizable, layer_of, role_of
from ..formats.metadata import whole_number
from ..formats.model import Model
from ..quant import feedback
from ..quant.types import TensorType
from ..run.network import EMBEDDING, Network
from ..run.products import compute_dtype
from .matrices import CACHE_BYTES
from .rounders import Rounder, bytes_to_round, experts_at_once
from .rounding import InputCovariance, row_blocks

# Python, torch, transformers and a tokenizer.
_IDLE_BYTES = 700_000_000
# What is neither a product, a factorisation nor rounding adds about this share to their time.
_OTHER_WORK = 0.5
# The width of the matrices by which this machine's speed is measured.
_TRIAL_WIDTH = 512


@dataclass(frozen=True)
class _Matrix:
    name: str
    count: int
    height: int
    width: int
    uses: int
    """How many of the `count` each token is multiplied by."""

    @property
    def size(self) -> int:
        return self.height * self.width

    @property
    def shares_input(self) -> bool:
        """Whether its H is that of the matrix before it."""
        return role_of(self.name) in (Role.KEY, Role.VALUE, Role.GATE)


class Estimate:
    """`types` has those of each variant's rounded tensors. `measures` is whether sensitivities are wanted."""

    def __init__(
        self,
        network: Network,
        model: Model,
        batches: Sequence[torch.Tensor],
        types: Sequence[Mapping[str, TensorType]],
        rounder: Rounder,
        measures: bool,
    ) -> None:
        self._device, self._tensors, self._types, self._rounder = network.device, model.tensors, types, rounder
        self._measures, self._backwards = measures, measures or not rounder.quick
        self._tokens, self._batch = sum(batch.numel() for batch in batches), batches[0].numel()
        self._item = compute_dtype(network.device).itemsize
        self._vocabulary, self._width = model.tensors[EMBEDDING].shape
        self._state_width = network.width
        self._layers: list[list[_Matrix]] = [[] for _ in network.layers]
        active = whole_number(model.metadata, f"{model.architecture}.expert_used_count", 1)
        for name, tensor in model.tensors.items():
            index = layer_of(name)
            if index is not None and index < len(self._layers) and is_quantizable(name, tensor.shape):
                count = math.prod(tensor.shape[:-2])
                uses = min(active, count) if "_exps." in name else count
                self._layers[index].append(_Matrix(name, count, tensor.shape[-2], tensor.columns, uses))

    @property
    def disk(self) -> int:
        """The most bytes that the workspace holds at once."""
        if not (self._types or self._measures):
            return 0
        blocks = sum(type.nbytes(self._tensors[name].size) for types in self._types for name, type in types.items())
        state = 4 * self._tokens * self._state_width
        states = state * (len(self._layers) + max(3, 2 * len(self._types)))
        passing = max(map(self._temporary, self._layers))
        return blocks + states + 12 * self._width**2 + sum(map(self._kept, self._layers)) + passing

    @property
    def memory(self) -> int:
        table = self._vocabulary * self._width
        head = table * (4 + self._item) + self._backwards * 8192 * self._vocabulary
        layers = max(self._layer_memory(layer) for layer in self._layers)
        return _IDLE_BYTES + max(head + 20 * self._width**2, layers)

    def seconds(self) -> float:
        """From the time that this machine takes for a small product, a factorisation, and a few rows of each type."""
        matrices = [matrix for layer in self._layers for matrix in layer]
        products = sum(map(self._multiplications, matrices))
        products += self._backwards * 2 * self._tokens * self._vocabulary * self._width
        cubes = sum(m.count * m.width**3 for m in matrices if not m.shares_input) * (len(self._types) + self._measures)

        width = _TRIAL_WIDTH
        values = torch.randn(width, width, generator=torch.Generator().manual_seed(0)).to(self._device)
        narrow, covariance = values.to(compute_dtype(self._device)), values.T @ values
        seconds = products / width**3 * _timed(lambda: (narrow @ narrow.T)[0, 0].item())
        seconds += cubes / width**3 * _timed(lambda: torch.linalg.cholesky_ex(covariance).info.item()) * 2

        @cache
        def per_weight(type: TensorType) -> float:
            inputs = InputCovariance(covariance.clone()).feedback(feedback.group_size(type))
            rows, search, quick = values[:128].cpu().numpy(), self._rounder.search, self._rounder.quick
            return _timed(lambda: feedback.encode(rows, type, inputs, search, quick=quick)) / rows.size

        rounded = [(self._tensors[name], type) for types in self._types for name, type in types.items()]
        rounding = sum(tensor.size * per_weight(type) for tensor, type in rounded)
        # Each weight also takes in the errors of the columns before it, at about a quarter of the speed of a product.
        spreading = sum(tensor.size * tensor.columns for tensor, _ in rounded) / width**3
        rounding += spreading * _timed(lambda: (narrow @ narrow.T)[0, 0].item()) * torch.get_num_threads() * 2
        return (1 + _OTHER_WORK) * (seconds + rounding / self._rounder.threads)

    def _multiplications(self, matrix: _Matrix) -> float:
        forward = self._tokens * matrix.uses * matrix.size
        sums: float = 0 if matrix.shares_input else self._tokens * matrix.uses * matrix.width**2
        if matrix.count > 1:
            passes, sums = 1 + 0.7 * self._backwards, 0.4 * sums
        else:
            passes = 1.7 + 2.5 * self._backwards
        corrects = matrix.count == 1 or not self._rounder.quick
        correction = min(sums, 2 * forward) + 4 * matrix.count * matrix.size * matrix.width
        each_variant = forward + 0.6 * sums + corrects * correction
        return passes * forward + self._measures * 0.6 * sums + len(self._types) * each_variant

    def _kept(self, layer: Sequence[_Matrix]) -> int:
        """The survey's routing, experts' output, token weights and G."""
        active = max((matrix.uses for matrix in layer if "_exps." in matrix.name), default=0)
        record = self._tokens * (32 * active + self._item * self._width) if active else 0
        squares = sum(
            (rows.stop - rows.start) ** 2
            for matrix in layer
            if matrix.count == 1 or role_of(matrix.name) is Role.DOWN
            for rows in row_blocks(matrix.height)
        )
        return record + self._backwards * 4 * (squares + self._tokens * len(layer))

    def _temporary(self, layer: Sequence[_Matrix]) -> int:
        """Matrices that do not fit in memory; the inputs of each step, and the outputs of each finished module."""
        dense, experts = ([matrix for matrix in layer if (matrix.count > 1) == many] for many in (False, True))
        own, whole = (self._item * sum(matrix.count * matrix.size for matrix in some) for some in (dense, layer))
        per_token = 8 * self._width + sum(4 * m.height + (not m.shares_input) * self._item * m.width for m in dense)
        per_token += max(((m.uses + 2) * self._item * self._width for m in experts), default=0)
        samples = self._measures * sum(m.uses * m.width for m in experts if not m.shares_input) * self._item
        rounding = self._tokens * per_token + own * (own > CACHE_BYTES)
        return max(rounding, self._tokens * samples + whole * (whole > CACHE_BYTES))

    def _layer_memory(self, layer: Sequence[_Matrix]) -> int:
        dense, experts = ([matrix for matrix in layer if (matrix.count > 1) == many] for many in (False, True))
        cached = min(CACHE_BYTES, self._item * sum(matrix.count * matrix.size for matrix in layer))
        activations = self._batch * sum(matrix.height for matrix in dense) * (40 if self._backwards else 20)
        covariances = self._measures * sum(4 * m.width**2 for m in dense if not m.shares_input)
        rounding = max((bytes_to_round(matrix.height, matrix.width) for matrix in dense), default=0)
        for matrix in experts:
            at_once = min(self._rounder.threads, experts_at_once(matrix.count, 2 * matrix.height, matrix.width))
            own_tokens = 4 * self._item * self._tokens * matrix.uses // matrix.count * (matrix.width + matrix.height)
            rounding = max(rounding, at_once * (bytes_to_round(2 * matrix.height, matrix.width) + own_tokens))
        return cached + activations + covariances + rounding


def _timed(work: Callable[[], object]) -> float:
    """The least of three runs, as the first has set-up to do."""

    def once() -> float:
        began = time.perf_counter()
        work()
        return time.perf_counter() - began

    return min(once() for _ in range(3))
