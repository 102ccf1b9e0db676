"""GPTQ-style rounding of one matrix, to minimise tr(G E H Eᵀ), where E is its error. `survey` explains G and H."""

from collections.abc import Sequence
from itertools import pairwise

import numpy as np
import torch

from ..formats.sources import Bytes
from ..quant import codec, feedback
from ..quant.errors import WeightError
from ..quant.feedback import Feedback
from ..quant.threads import on_threads
from ..quant.types import TensorType
from ..run.products import in_compute_dtype, outer_sum

# Added to each element on the diagonal of a covariance: these fractions of that element, and of the median one.
# GPTQ uses a hundredth; so little fits the calibration text, at the cost of text of other kinds.
_INPUT_DAMPING = 0.1, 0.6
_OUTPUT_DAMPING = 0.1, 0.1
_BLOCK_ROWS = 1024
_ROW_STEPS = 16
_NEIGHBOURS = 64


class InputCovariance:
    """The covariance H of a matrix's inputs (GPTQ's Hessian), damped so that it holds for other text too."""

    def __init__(self, covariance: torch.Tensor) -> None:
        self._covariance = _damped(covariance, *_INPUT_DAMPING)
        self._feedback: dict[int, tuple[Feedback, torch.Tensor]] = {}

    @classmethod
    def of(cls, inputs: torch.Tensor, weights: torch.Tensor) -> "InputCovariance":
        """The weighted mean over tokens."""
        return cls(outer_sum(inputs, inputs, weights) / weights.sum().clamp(min=1e-30))

    def feedback(self, group: int) -> Feedback:
        return self._factors(group)[0]

    def correction(self, halves: Sequence[torch.Tensor], group: int) -> torch.Tensor:
        """The change of weights that best makes up for an error in the outputs, as far as that will generalise.

        `halves` add up to the mean of outer(error, input), and each comes from half of the text. In the directions
        that H makes independent, the least-squares solution is shrunk by how far the two disagree.
        """
        prepared, root = self._factors(group)
        order, root = torch.from_numpy(prepared.order), in_compute_dtype(root)
        first, second = ((in_compute_dtype(half[:, order]) @ root.T).float() for half in halves)
        both = first + second
        trust = 4 * (first * second).sum(0) / both.square().sum(0).clamp(min=1e-30)
        return (in_compute_dtype(both * trust.clamp(min=0)) @ root).float()[:, order.argsort()]

    def _factors(self, group: int) -> tuple[Feedback, torch.Tensor]:
        if group not in self._feedback:
            importance = self._covariance.diagonal().cpu().numpy()
            order = feedback.column_order(importance, group)
            root = _inverse_root(self._covariance, torch.from_numpy(order))
            factor = (root / root.diagonal()[:, None]).T.contiguous()
            factor.diagonal().copy_(root.diagonal() ** -2)
            self._feedback[group] = Feedback(order, factor.cpu().numpy(), importance), root
        return self._feedback[group]


class OutputCovariance:
    """A diagonal block of G, the covariance of the gradients at a matrix's outputs.

    Its rows are rounded in a few steps, and each step's errors pass to the later ones.
    """

    def __init__(self, covariance: torch.Tensor) -> None:
        covariance = _damped(covariance.cpu(), *_OUTPUT_DAMPING)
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


def row_blocks(count: int) -> list[slice]:
    blocks = -(-count // _BLOCK_ROWS)
    return [slice(count * number // blocks, count * (number + 1) // blocks) for number in range(blocks)]


def row_gain(blocks: Sequence[torch.Tensor]) -> float:
    """The share of the loss that is left after feedback between rows."""
    outputs = list(map(OutputCovariance, blocks))
    return sum(each.cost for each in outputs) / sum(each.plain_cost for each in outputs)


def quantize(
    values: torch.Tensor,
    type: TensorType,
    hessian: InputCovariance,
    outputs: Sequence[OutputCovariance],
    search: codec.Search,
    threads: int,
) -> Bytes:
    """`outputs` has one item for each of the `row_blocks`, or is empty where G is not known."""
    prepared, values = hessian.feedback(feedback.group_size(type)), values.cpu()
    blocks = np.empty((len(values), type.nbytes(values.shape[1])), np.uint8)
    ranges = row_blocks(len(values))

    def encode(numbers: torch.Tensor, wanted: torch.Tensor) -> Bytes:
        try:
            blocks[numbers.numpy()] = encoded = feedback.encode(wanted.numpy(), type, prepared, search)
        except WeightError as error:
            raise WeightError(int(numbers[error.row]), error.cause) from None
        return encoded

    def work(block: int) -> None:
        numbers = torch.arange(ranges[block].start, ranges[block].stop)
        if not outputs:
            encode(numbers, values[ranges[block]])
            return
        numbers = numbers[outputs[block].order]
        wanted = values[numbers]
        for step, spread in outputs[block].steps:
            rounded = torch.from_numpy(codec.decode(encode(numbers[step], wanted[step]), type))
            wanted[step.stop :].addmm_(spread, rounded - wanted[step])

    for _ in on_threads(work, range(len(ranges)), threads):
        pass
    return blocks


def _damped(covariance: torch.Tensor, own: float, shared: float) -> torch.Tensor:
    diagonal = covariance.diagonal()
    seen = diagonal[diagonal > 0]
    floor = shared * seen.median() + 1e-6 * seen.mean() if len(seen) else 1
    return covariance + torch.diag(own * diagonal + floor)


def _inverse_root(covariance: torch.Tensor, order: torch.Tensor) -> torch.Tensor:
    """The upper triangular U whose UᵀU is the inverse of the covariance, with its rows and columns in `order`."""
    backwards = covariance[order.flip(0)][:, order.flip(0)]
    lower, failed = torch.linalg.cholesky_ex(backwards)
    # Rounding can leave a nearly singular covariance indefinite. Enough damping makes any finite one definite.
    for growth in (1.1, 1.5, 4, len(order)):
        if failed:
            backwards.diagonal().mul_(growth)
            lower, failed = torch.linalg.cholesky_ex(backwards)
    identity = torch.eye(len(order), device=covariance.device)
    root: torch.Tensor = torch.linalg.solve_triangular(lower.flip(0, 1), identity, upper=True)
    return root
