"""What is asked of both sides, and when their answers count as the same."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from typing import Any, NamedTuple, TypeAlias

import numpy as np
import torch
from numpy.typing import NDArray

from ...quant.threads import Progress
from .server import Server

FLOOR = 0.004
"""A relative error that always passes. llama.cpp looks GELU up in a table of 16-bit floats."""
MARGIN = 3.0
"""How many times the error that the twin's own rounding gives is allowed on top of that."""

Errors: TypeAlias = NDArray[np.float64]


class Answer(NamedTuple):
    """llama.cpp's, for one input."""

    values: NDArray[np.float64]
    indices: NDArray[np.intp] | None = None
    """Which of the model's outputs the values are, if not all."""


class Probe(ABC):
    """A series of inputs, from short to long."""

    auto_class: Any
    """transformers' class for such a model."""
    options: Sequence[object] = ()
    """For llama-server."""
    context: int
    lengths: list[int]
    """Of each input, in tokens."""
    noun: str
    band = 16
    """How many inputs are judged together."""

    @abstractmethod
    def ask(self, server: Server, number: int) -> Answer: ...

    @abstractmethod
    def compute(self, model: Any) -> torch.Tensor:
        """transformers' outputs, with a row for each input."""

    @abstractmethod
    def error(self, given: Answer, outputs: NDArray[np.float32], number: int) -> float:
        """Relative to the size of the outputs, so that one floor suits all models."""

    @abstractmethod
    def describe(self, number: int, given: Answer, outputs: NDArray[np.float32]) -> str:
        """An input, and what each side makes of it."""

    def ask_all(self, server: Server, progress: Progress, stage: str) -> list[Answer]:
        answers = []
        for number in range(len(self.lengths)):
            answers.append(self.ask(server, number))
            progress(stage, number + 1, len(self.lengths))
        return answers

    def errors(self, answers: Sequence[Answer], outputs: torch.Tensor) -> Errors:
        found = [self.error(answer, outputs.numpy(), number) for number, answer in enumerate(answers)]
        return np.nan_to_num(found, nan=np.inf, posinf=np.inf)

    def noise(self, answers: Sequence[Answer], outputs: torch.Tensor, noisy: torch.Tensor) -> Errors:
        """The errors of the noisy twin, had it been asked in llama.cpp's place."""
        rows = zip(answers, noisy[: len(answers)].double().numpy(), strict=True)
        return self.errors([Answer(row if at is None else row[at % len(row)], at) for (_, at), row in rows], outputs)


class Comparison(NamedTuple):
    """Of the band of inputs that comes out worst."""

    error: float
    limit: float

    @property
    def excess(self) -> float:
        return self.error / self.limit


def compare(errors: Errors, noise: Errors, band: int) -> Comparison:
    """By the medians of bands of inputs, since rounding now and then sends a token to another expert."""
    if not np.isfinite(errors).all():  # which no rounding explains, however rare
        return Comparison(np.inf, FLOOR)
    bands = np.array_split(np.arange(len(errors)), max(1, len(errors) // band))
    return max((Comparison(float(np.median(errors[at])), limit(noise[at])) for at in bands), key=lambda c: c.excess)


def limit(noise: Errors) -> float:
    return FLOOR + MARGIN * float(np.median(noise))


def first_beyond(errors: Errors, noise: Errors) -> int:
    """The shortest input whose error is too large, as are those of most of the next few."""
    is_beyond = errors > np.maximum(limit(noise), FLOOR + MARGIN * noise)
    lasting = (at for at in np.flatnonzero(is_beyond) if is_beyond[at : at + 5].mean() > 0.5)
    return int(next(lasting, np.argmax(errors)))
