"""Chooses each tensor's type so that the estimated loss is least within a budget. It needs no torch."""

import math
from collections.abc import Callable, Collection, Mapping, Sequence
from contextlib import suppress
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from ..architectures.roles import Role, file_order, role_of
from ..formats.model import Model
from ..formats.tensors import Floats, Tensor
from ..quant import codec, fields
from ..quant.errors import WeightError
from ..quant.threads import Workers, on_threads
from ..quant.types import TensorType
from .variant import Choice


def _types(names: str) -> tuple[TensorType, ...]:
    return tuple(TensorType[name] for name in names.split())


_HALVES = _types("BF16 F16")
_TYPES = _HALVES + _types("Q2_K Q3_K IQ3_S IQ4_XS IQ4_NL Q4_0 Q4_K Q4_1 Q5_0 Q5_K Q5_1 Q6_K Q8_0")
_TYPES_GIVEN_IMPORTANCE = _types("IQ1_S IQ1_M IQ2_XXS IQ2_XS IQ2_S IQ3_XXS")

# The loss of a given relative error, by role, where no text has measured it.
_PRIORS = {Role.OUTPUT: 30, Role.EMBEDDING: 3, Role.VALUE: 1, Role.DOWN: 1, Role.QUERY: 0.5, Role.KEY: 0.5}
_SAMPLE_RUNS = 4
_SAMPLE_VALUES = 4096
_CELLS = 1 << 15


class Sensitivity(NamedTuple):
    """The KL divergence that each column adds, for each unit of mean squared error."""

    alone: Floats
    with_feedback: Floats


class Option(NamedTuple):
    type: TensorType
    loss: float


def candidates(
    model: Model, settled: Mapping[str, Choice], with_importance: Collection[str], *, calibrated: bool
) -> dict[str, list[TensorType]]:
    """The types that each tensor may take, in file order. The first is the one it has, or that is settled."""

    def of(name: str, tensor: Tensor) -> list[TensorType]:
        if name in settled:
            return [settled[name].type]
        types = _TYPES + _TYPES_GIVEN_IMPORTANCE * (calibrated or name in with_importance)
        smaller = [type for type in types if type.holds(tensor.columns) and type.nbytes(tensor.size) < tensor.nbytes]
        return [tensor.type, *smaller]

    return {name: of(name, model.tensors[name]) for name in sorted(model.tensors, key=file_order)}


def estimate_losses(
    model: Model,
    allowed: Mapping[str, Sequence[TensorType]],
    measured: Mapping[str, Sensitivity],
    importance: Mapping[str, Tensor],
    workers: Workers,
) -> dict[str, list[Option]]:
    """The loss of each of the `candidates`, on a sample of its tensor's rows."""
    options = {name: [Option(types[0], 0)] for name, types in allowed.items()}
    names = [name for name, types in allowed.items() if len(types) > 1]
    units: list[float] = []

    def estimate(name: str) -> None:
        rows = _sample(name, model.tensors[name])
        guess = _guess(model, name, rows, None if name in measured else importance.get(name))
        if name in measured:
            units.append(float(measured[name].alone.sum() / guess.alone.sum()))
        options[name] = _tried(rows, allowed[name], measured.get(name, guess))

    for done, _ in enumerate(on_threads(estimate, names, workers.count), 1):
        workers.report("Trying types", done, len(names))
    # A tensor that was not measured counts as a typical one of those that were.
    unit = float(np.median(units)) if units else 1
    return options | {
        name: [Option(type, unit * loss) for type, loss in options[name]] for name in names if name not in measured
    }


def allocate(
    options: Mapping[str, Sequence[Option]], cost: Callable[[str, TensorType], int], spare: int
) -> dict[str, Choice]:
    """One option for each tensor, at a cost of no more than `spare` above that of the cheapest of each."""
    extras = {name: np.array([cost(name, option.type) for option in each]) for name, each in options.items()}
    extras = {name: costs - costs.min() for name, costs in extras.items()}
    losses = {name: np.array([option.loss for option in each]) for name, each in options.items()}
    picks = _knapsack(extras, losses, spare)
    spare -= sum(int(extras[name][pick]) for name, pick in picks.items())
    # The knapsack rounds costs up, which leaves a little to spend.
    while upgrades := [
        (gain / max(price, 1), price, name, index)
        for name, pick in picks.items()
        for index, (gain, price) in enumerate(
            zip(losses[name][pick] - losses[name], extras[name] - extras[name][pick], strict=True)
        )
        if gain > 0 and price <= spare
    ]:
        _, price, name, picks[name] = max(upgrades)
        spare -= price
    total = sum(losses[name][pick] for name, pick in picks.items()) or 1
    return {
        name: Choice(
            options[name][pick].type,
            f"size target; {losses[name][pick] / total:.2%} of the estimated loss"
            if len(options[name]) > 1
            else "has no smaller type",
        )
        for name, pick in picks.items()
    }


def _knapsack(
    extras: Mapping[str, NDArray[np.int64]], losses: Mapping[str, NDArray[np.float64]], spare: int
) -> dict[str, int]:
    """Exact, but for costs that are rounded up to whole cells of the budget."""
    cell = max(1, math.ceil(spare / _CELLS))
    least, tables = np.zeros(spare // cell + 1), {}
    cells = {name: -(-costs // cell) for name, costs in extras.items()}
    for name in (name for name in extras if len(extras[name]) > 1):
        totals = np.full((len(cells[name]), len(least)), np.inf)
        for total, used, loss in zip(totals, cells[name], losses[name], strict=True):
            total[used:] = least[: max(0, len(least) - used)] + loss
        least, tables[name] = totals.min(0), totals.argmin(0).astype(np.uint8)
    picks, left = dict.fromkeys(extras, 0), len(least) - 1
    for name in reversed(tables):
        picks[name] = int(tables[name][left])
        left -= cells[name][picks[name]]
    return picks


def _sample(name: str, tensor: Tensor) -> Floats:
    length = min(tensor.row_count, max(2, _SAMPLE_VALUES // tensor.columns))
    starts = {(tensor.row_count - length) * (2 * run + 1) // (2 * _SAMPLE_RUNS) for run in range(_SAMPLE_RUNS)}
    runs = {start: tensor.values(start, start + length) for start in sorted(starts)}
    for start, rows in runs.items():
        if not (finite := np.isfinite(rows).all(axis=1)).all():
            raise WeightError(start + int(finite.argmin()), "a weight is NaN or infinite", name)
    return np.concatenate(list(runs.values()))


def _tried(rows: Floats, types: Sequence[TensorType], sensitivity: Sensitivity) -> list[Option]:
    """The first type is the tensor's own. F32 gives way to a 16-bit type that its values were widened from."""
    options = [Option(types[0], 0)]
    for type in types[1:]:
        if type in _HALVES and options[0].type in _HALVES:
            continue
        weights = sensitivity.with_feedback if type in fields.UNPACKABLE else sensitivity.alone
        with suppress(WeightError):  # a weight overflows this type's scales
            errors = codec.decode(codec.encode(rows, type, importance=weights), type) - rows
            if type in _HALVES and not errors.any():
                options.clear()
            options.append(Option(type, float(np.square(errors, dtype=float).mean(0) @ weights)))
    return options


def _guess(model: Model, name: str, rows: Floats, importance: Tensor | None) -> Sensitivity:
    """The error relative to the weights, both weighed by any importance, times the prior of the tensor's role."""
    weights = np.ones(rows.shape[1]) if importance is None else importance.numpy().mean(0, dtype=float)
    role = role_of(name)
    if role is Role.EMBEDDING and "output.weight" not in model.tensors:
        role = Role.OUTPUT
    weights *= _PRIORS.get(role, 1) / (np.square(rows, dtype=float).mean(0) @ weights + 1e-30)
    return Sensitivity(*[weights.astype(np.float32)] * 2)
