"""GPTQ-style rounding, to minimise tr(G E H Eᵀ), where E is a matrix's error. `survey` explains G and H."""

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import pairwise

import numpy as np
import torch

from ..formats.sources import Bytes
from ..formats.tensors import Floats
from ..quant import codec, feedback
from ..quant.errors import WeightError
from ..quant.feedback import Feedback
from ..quant.types import TensorType
from ..run.products import in_compute_dtype

# Added to each element on the diagonal of a covariance: these fractions of that element, and of the median one.
# GPTQ uses a hundredth; so little fits the calibration text, at the cost of text of other kinds.
_INPUT_DAMPING = 0.1, 0.6
_OUTPUT_DAMPING = 0.1, 0.1
_BLOCK_ROWS = 1024
_ROW_STEPS = 16
_NEIGHBOURS = 64
_DIRECT_INVERSE = 128


class InputCovariance:
    """The covariance H of a matrix's inputs (GPTQ's Hessian). It is damped in place, to hold for other text too."""

    def __init__(self, covariance: torch.Tensor) -> None:
        self._covariance = _damp(covariance, *_INPUT_DAMPING)
        self._feedback: dict[int, Feedback] = {}

    def feedback(self, group: int) -> Feedback:
        if group not in self._feedback:
            importance = self._covariance.diagonal().cpu().numpy().copy()
            order = feedback.column_order(importance, group)
            factor = _inverse_root(self._covariance, torch.from_numpy(order)).T.contiguous()
            diagonal = factor.diagonal().clone()
            factor.div_(diagonal).diagonal().copy_(diagonal**-2)
            self._feedback[group] = Feedback(order, factor.cpu().numpy(), importance)
        return self._feedback[group]

    def whitening(self, group: int) -> torch.Tensor:
        """The R for which R Rᵀ is the inverse of H, in the compute dtype: `inputs @ R` has independent columns."""
        prepared = self.feedback(group)
        factor = torch.from_numpy(prepared.factor).to(self._covariance.device)
        diagonal = factor.diagonal().rsqrt()
        root = in_compute_dtype(factor * diagonal)
        root.diagonal().copy_(diagonal)
        return root.index_select(0, torch.from_numpy(prepared.order.argsort()).to(root.device))


class OutputCovariance:
    """A diagonal block of G, the covariance of the gradients at a matrix's outputs.

    Its rows are rounded in a few steps, and each step's errors pass to the later ones.
    """

    def __init__(self, covariance: torch.Tensor) -> None:
        covariance = _damp(covariance.to("cpu", copy=True), *_OUTPUT_DAMPING)
        # Neighbours, such as the rows of a head, best make up for each other, so they go to different steps.
        runs = covariance.diagonal().split(_NEIGHBOURS)
        step_of = torch.cat([run.argsort(descending=True).argsort() * _ROW_STEPS // len(run) for run in runs])
        self.order = step_of.argsort(stable=True)
        root = _inverse_root(covariance, self.order)
        self.steps: list[tuple[slice, torch.Tensor]] = []
        self.cost = 0.0
        for start, stop in pairwise([0, *step_of.bincount().cumsum(0).unique().tolist()]):
            unmixing = torch.linalg.solve_triangular(root[start:stop, start:stop], torch.eye(stop - start), upper=True)
            self.steps.append((slice(start, stop), (unmixing @ root[start:stop, stop:]).T))
            self.cost += float(unmixing.square().sum())
        self.plain_cost = float(covariance.trace())


@dataclass(frozen=True)
class RowBlock:
    """Rows that are rounded together. It is data, so that any thread or machine can round it."""

    name: str
    first_row: int
    values: Floats
    type: TensorType
    outputs: OutputCovariance | None
    search: codec.Search
    quick: bool

    def round(self, inputs: Feedback) -> Bytes:
        if not self.outputs:
            return self._encode(self.values, np.arange(len(self.values)), inputs)
        order = self.outputs.order.numpy()
        blocks = np.empty((len(order), self.type.nbytes(self.values.shape[1])), np.uint8)
        wanted = torch.from_numpy(self.values[order])
        for step, spread in self.outputs.steps:
            blocks[order[step]] = encoded = self._encode(wanted[step].numpy(), order[step], inputs)
            errors = torch.from_numpy(codec.decode(encoded, self.type)).sub_(wanted[step])
            wanted[step.stop :] += in_compute_dtype(spread) @ in_compute_dtype(errors)
        return blocks

    def _encode(self, values: Floats, numbers: feedback.Order, inputs: Feedback) -> Bytes:
        try:
            return feedback.encode(values, self.type, inputs, self.search, quick=self.quick)
        except WeightError as error:
            raise WeightError(self.first_row + int(numbers[error.row]), error.cause, self.name) from None


def row_blocks(count: int, most: int = _BLOCK_ROWS) -> list[slice]:
    blocks = -(-count // most)
    return [slice(count * number // blocks, count * (number + 1) // blocks) for number in range(blocks)]


def row_gain(blocks: Sequence[torch.Tensor]) -> float:
    """The share of the loss that is left after feedback between rows."""
    outputs = list(map(OutputCovariance, blocks))
    return sum(each.cost for each in outputs) / sum(each.plain_cost for each in outputs)


def _damp(covariance: torch.Tensor, own: float, shared: float) -> torch.Tensor:
    diagonal = covariance.diagonal()
    seen = diagonal[diagonal > 0]
    diagonal += own * diagonal + (shared * seen.median() + 1e-6 * seen.mean() if len(seen) else 1)
    return covariance


def _inverse_root(covariance: torch.Tensor, order: torch.Tensor) -> torch.Tensor:
    """The upper triangular U whose UᵀU is the inverse of the covariance, with its rows and columns in `order`."""
    backwards = order.flip(0).to(covariance.device)
    # Rounding can leave a nearly singular covariance indefinite. Enough damping makes any finite one definite.
    for growth in (1, 1.1, 1.65, 6.6, 6.6 * len(order)):
        lower = covariance.index_select(0, backwards).gather(1, backwards.expand_as(covariance))
        lower.diagonal().mul_(growth)
        lower, failed = torch.linalg.cholesky_ex(lower.T)
        if not failed:
            break
    _invert(lower)
    return lower.flip(0, 1)


def _invert(lower: torch.Tensor) -> None:
    """In place and by halves, which skips most of the zeros that solving for the identity would multiply by."""
    if len(lower) <= _DIRECT_INVERSE:
        lower.copy_(torch.linalg.solve_triangular(lower, torch.eye(len(lower), device=lower.device), upper=False))
        return
    half = len(lower) // 2
    first, corner, second = lower[:half, :half], lower[half:, :half], lower[half:, half:]
    _invert(first)
    _invert(second)
    corner.addmm_(second, corner @ first, beta=0, alpha=-1)
